#include "stowage/integrations/c/placed_buffer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/placement.h"
#include "stowage/runtime/error.h"

namespace stowage::c {
namespace {

void Free(const MemoryPool* pool, StorageId id) {
  if (InForkedChild()) return;
  WithStorageOf(pool, [&](Storage& storage) {
    STOWAGE_RETURN_IF_ERROR(storage.Dealloc(id));
    return storage.Flush();
  }).IgnoreError();
}

}  // namespace

absl::StatusOr<std::shared_ptr<PlacedBuffer>> PlacedBuffer::Create(
    const MemoryPool* pool, uint64_t size, const stowage_placement& placement) {
  StorageId id;
  Buffer whole;
  const auto allocate = [&](CudaStorage& storage) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle,
                             storage.Alloc(size, FromC(placement)));
    id = handle.id;
    std::shared_ptr<const MemoryPool> owner(
        pool, [id](const MemoryPool* home) { Free(home, id); });
    STOWAGE_ASSIGN_OR_RETURN(const auto resource, storage.Get(handle));
    Region reach = storage.RegionOf(resource);
    reach.size = std::max(size, placement.max_size);
    whole = Buffer::Own(reach, std::move(owner));
    return absl::OkStatus();
  };
  STOWAGE_RETURN_IF_ERROR(WithCudaStorageOf(pool, allocate));
  return std::make_shared<PlacedBuffer>(
      pool, placement.group ? placement.group->shared : nullptr, id,
      std::move(whole), size);
}

PlacedBuffer::PlacedBuffer(const MemoryPool* pool,
                           std::shared_ptr<SleepGroup> group, StorageId id,
                           Buffer whole, uint64_t size)
    : pool_(pool),
      group_(std::move(group)),
      id_(id),
      whole_(std::move(whole)),
      size_(size) {}

Buffer PlacedBuffer::Current() const { return *whole_.Slice(0, size_); }

absl::StatusOr<std::shared_ptr<void>> PlacedBuffer::Hold(const Buffer& part) {
  if (part.size() == 0) return nullptr;
  const uint64_t end =
      part.region().address + part.size() - whole_.region().address;
  std::unique_lock lock(mutex_);
  if (end > size_) {
    return MakeError(ErrorKind::kOutOfRange,
                     "another thread has shrunk the buffer");
  }
  const auto held = ends_.insert(end);
  lock.unlock();
  return std::shared_ptr<void>(this, [self = shared_from_this(), held](void*) {
    const std::lock_guard releasing(self->mutex_);
    self->ends_.erase(held);
  });
}

absl::Status PlacedBuffer::Withdraw(uint64_t size) {
  const std::lock_guard lock(mutex_);
  if (!ends_.empty() && *ends_.rbegin() > size) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        absl::StrCat("cannot shrink the buffer to ", size,
                     " bytes while a view reaches to byte ", *ends_.rbegin()));
  }
  size_ = size;
  return absl::OkStatus();
}

absl::Status PlacedBuffer::Shrink(CudaStorage& storage, uint64_t size) {
  const uint64_t before = size_;
  STOWAGE_RETURN_IF_ERROR(Withdraw(size));
  // Work on a view that has ended may still be running, on any stream.
  absl::Status status = DrainContext(storage.device().context());
  if (status.ok()) status = storage.Resize(id_, size).status();
  if (!status.ok()) size_ = before;
  return status;
}

// The buffer may be resized meanwhile, while an out-of-memory handler runs.
absl::Status PlacedBuffer::Grow(CudaStorage& storage, uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(storage.Resize(id_, size).status());
  // The larger size wins, since views may have its bytes by now.
  if (size_ > size) return storage.Resize(id_, size_).status();
  size_ = size;
  return absl::OkStatus();
}

absl::Status PlacedBuffer::Resize(uint64_t size) {
  if (InForkedChild()) return ForkedChildError();
  return WithCudaStorageOf(pool_, [&](CudaStorage& storage) -> absl::Status {
    STOWAGE_RETURN_IF_ERROR(size < size_ ? Shrink(storage, size)
                                         : Grow(storage, size));
    // The size has changed either way, and a later flush will try again.
    storage.Flush().IgnoreError();
    return absl::OkStatus();
  });
}

absl::StatusOr<std::shared_ptr<void>> PlacedBuffer::KeepAwake() const {
  if (group_ == nullptr) return nullptr;
  return group_->KeepAwake();
}

absl::StatusOr<Export> PlacedBuffer::ExportWhole(const Buffer& part) const {
  const StorageHandle handle{
      id_, part.region().address - whole_.region().address, part.size()};
  Export result;
  STOWAGE_RETURN_IF_ERROR(
      WithCudaStorageOf(pool_, [&](CudaStorage& storage) -> absl::Status {
        STOWAGE_ASSIGN_OR_RETURN(result, ExportBuffer(storage, handle));
        return absl::OkStatus();
      }));
  return result;
}

}  // namespace stowage::c
