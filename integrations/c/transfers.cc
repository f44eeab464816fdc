// Fills and copies of handles, in the order of their storage's stream.

#include "stowage/cuda_backend/copier.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer.h"
#include "stowage/integrations/c/storage.h"
#include "stowage/integrations/c/streams.h"
#include "stowage/runtime/buffer/host_copy.h"

namespace stowage::c {
namespace {

absl::StatusOr<Buffer> Resolve(stowage_storage* storage,
                               const stowage_handle& handle) {
  STOWAGE_REQUIRE(storage);
  return storage->storage->View(FromC(handle));
}

absl::StatusOr<Copier*> CopierOf(stowage_storage& storage) {
  if (storage.copier == nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(
        storage.copier,
        Copier::Create(storage.storage->kind().device, *storage.stream));
  }
  return storage.copier.get();
}

absl::Status CopyInOrder(stowage_storage& storage, const Buffer& to,
                         const Buffer& from) {
  if (!storage.stream) return CopyNow(to, from);
  STOWAGE_ASSIGN_OR_RETURN(Copier* const copier, CopierOf(storage));
  return copier->Copy(to, from);
}

}  // namespace
}  // namespace stowage::c

using stowage::c::CopyInOrder;
using stowage::c::Guard;
using stowage::c::Resolve;
using stowage::c::Settled;

stowage_status stowage_fill(stowage_storage* storage, stowage_handle to,
                            uint8_t value) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const auto bytes, Resolve(storage, to));
    if (!storage->stream) return FillOnHost(bytes, value);
    STOWAGE_ASSIGN_OR_RETURN(auto* copier, stowage::c::CopierOf(*storage));
    return copier->Fill(bytes, value);
  });
}

stowage_status stowage_copy(stowage_storage* storage, stowage_handle to,
                            stowage_handle from) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const auto target, Resolve(storage, to));
    STOWAGE_ASSIGN_OR_RETURN(const auto source, Resolve(storage, from));
    return CopyInOrder(*storage, target, source);
  });
}

stowage_status stowage_write(stowage_storage* storage, stowage_handle to,
                             const stowage_buffer* from) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(from);
    STOWAGE_ASSIGN_OR_RETURN(const auto target, Resolve(storage, to));
    STOWAGE_ASSIGN_OR_RETURN(const auto source, Settled(*from));
    return CopyInOrder(*storage, target, source.bytes);
  });
}

stowage_status stowage_read(stowage_storage* storage, const stowage_buffer* to,
                            stowage_handle from) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(to);
    STOWAGE_ASSIGN_OR_RETURN(const auto source, Resolve(storage, from));
    STOWAGE_ASSIGN_OR_RETURN(const auto target, Settled(*to));
    return CopyInOrder(*storage, target.bytes, source);
  });
}

stowage_status stowage_wait(stowage_storage* storage) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(storage);
    if (!storage->stream) return absl::OkStatus();
    // The copier of a per-thread stream works on the legacy one.
    if (storage->copier) STOWAGE_RETURN_IF_ERROR(storage->copier->Wait());
    STOWAGE_ASSIGN_OR_RETURN(
        const auto* context,
        stowage::Context::Get(storage->storage->kind().device));
    return stowage::c::WaitFor({*context, *storage->stream});
  });
}
