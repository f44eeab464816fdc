// Making buffers and views. buffer_work.cc has what involves a stream.

#include "stowage/integrations/c/buffer.h"

#include <utility>

#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/pool.h"
#include "stowage/runtime/buffer/file_buffer.h"
#include "stowage/runtime/buffer/foreign_tensor.h"

namespace stowage::c {
namespace {

using Type = StorageKind::Type;
static_assert(STOWAGE_KIND_SYSTEM == static_cast<int>(Type::kSystem) &&
              STOWAGE_KIND_PINNED == static_cast<int>(Type::kPinned) &&
              STOWAGE_KIND_DEVICE == static_cast<int>(Type::kDevice) &&
              STOWAGE_KIND_DISK == static_cast<int>(Type::kDisk));

template <typename Managed>
stowage_status Adopt(Managed* tensor, stowage_buffer** buffer) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(tensor);
    STOWAGE_REQUIRE(buffer);
    STOWAGE_ASSIGN_OR_RETURN(const auto view, ForeignTensor::Adopt(tensor));
    return Deliver(view.buffer(), buffer);
  });
}

}  // namespace

absl::Status Deliver(absl::StatusOr<Buffer> result, stowage_buffer** out) {
  if (!result.ok()) return result.status();
  *out = new stowage_buffer{*std::move(result)};
  return absl::OkStatus();
}

}  // namespace stowage::c

using stowage::c::Deliver;
using stowage::c::Guard;
using stowage::c::PoolOf;

stowage_status stowage_buffer_create(stowage_pool* pool, uint64_t size,
                                     stowage_buffer** buffer) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(buffer);
    return stowage::c::WithStorageOf(
        &PoolOf(pool), [&](stowage::Storage& storage) {
          return Deliver(storage.AllocBuffer(size), buffer);
        });
  });
}

stowage_status stowage_buffer_create_placed(stowage_pool* pool, uint64_t size,
                                            const stowage_placement* placement,
                                            stowage_buffer** buffer) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(placement);
    STOWAGE_REQUIRE(buffer);
    STOWAGE_ASSIGN_OR_RETURN(auto placed, stowage::c::PlacedBuffer::Create(
                                              &PoolOf(pool), size, *placement));
    *buffer = new stowage_buffer{.placed = std::move(placed), .follows = true};
    return absl::OkStatus();
  });
}

stowage_status stowage_buffer_resize(stowage_buffer* buffer, uint64_t size) {
  return Guard([&] {
    STOWAGE_REQUIRE(buffer);
    if (buffer->follows) return buffer->placed->Resize(size);
    return stowage::MakeError(
        stowage::ErrorKind::kInvalidArgument,
        "only a buffer that was made with a max_size can be resized, and not "
        "through a slice");
  });
}

stowage_status stowage_buffer_open(const char* path, uint64_t size,
                                   stowage_buffer** buffer) {
  return Guard([&] {
    STOWAGE_REQUIRE(path);
    STOWAGE_REQUIRE(buffer);
    return Deliver(stowage::OpenFileBuffer(path, size), buffer);
  });
}

stowage_status stowage_buffer_open_for_reading(const char* path,
                                               stowage_buffer** buffer) {
  return Guard([&] {
    STOWAGE_REQUIRE(path);
    STOWAGE_REQUIRE(buffer);
    return Deliver(stowage::OpenFileBufferForReading(path), buffer);
  });
}

stowage_status stowage_buffer_adopt(DLManagedTensorVersioned* tensor,
                                    stowage_buffer** buffer) {
  return stowage::c::Adopt(tensor, buffer);
}

stowage_status stowage_buffer_adopt_legacy(DLManagedTensor* tensor,
                                           stowage_buffer** buffer) {
  return stowage::c::Adopt(tensor, buffer);
}

stowage_status stowage_buffer_slice(const stowage_buffer* buffer,
                                    uint64_t start, uint64_t bytes,
                                    stowage_buffer** view) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(buffer);
    STOWAGE_REQUIRE(view);
    stowage_buffer slice{.placed = buffer->placed};
    STOWAGE_ASSIGN_OR_RETURN(slice.fixed, buffer->bytes().Slice(start, bytes));
    if (slice.placed != nullptr) {
      STOWAGE_ASSIGN_OR_RETURN(slice.hold, slice.placed->Hold(slice.fixed));
    }
    *view = new stowage_buffer(std::move(slice));
    return absl::OkStatus();
  });
}

stowage_status stowage_buffer_map(const stowage_buffer* buffer,
                                  stowage_buffer** view) {
  return Guard([&] {
    STOWAGE_REQUIRE(buffer);
    STOWAGE_REQUIRE(view);
    return Deliver(stowage::MapBuffer(buffer->bytes()), view);
  });
}

void stowage_buffer_destroy(stowage_buffer* buffer) { delete buffer; }

stowage_status stowage_buffer_region(const stowage_buffer* buffer,
                                     stowage_region* region) {
  return Guard([&] {
    STOWAGE_REQUIRE(buffer);
    STOWAGE_REQUIRE(region);
    const stowage::Buffer share = buffer->bytes();
    *region = {.address = share.region().address,
               .size = share.size(),
               .kind = static_cast<int>(share.kind().type),
               .device = share.kind().device,
               .read_only = share.traits().read_only};
    return absl::OkStatus();
  });
}
