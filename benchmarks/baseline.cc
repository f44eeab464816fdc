#include "stowage/benchmarks/baseline.h"

#include <atomic>
#include <utility>

#include "stowage/runtime/error.h"

namespace stowage::bench {
namespace {

uint64_t NewIdRange() {
  static std::atomic<uint64_t> storages = 0;
  return ++storages << 44;
}

absl::Status UnknownId() {
  return MakeError(ErrorKind::kNeverIssued, "the baseline has no such buffer");
}

}  // namespace

absl::StatusOr<std::unique_ptr<DriverPool>> DriverPool::Create(const Gpu& gpu) {
  const Driver& driver = gpu.driver();
  CUmemPoolProps properties = {};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu.context().device();
  CUmemoryPool handle = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(driver, MemPoolCreate, &handle, &properties));
  auto pool = std::make_unique<DriverPool>(driver, handle);
  cuuint64_t threshold = UINT64_MAX;
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemPoolSetAttribute, handle,
                                     CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                     &threshold));
  return pool;
}

DriverPool::~DriverPool() {
  // With frees still queued, the memory would only return some time later.
  driver.CtxSynchronize();
  driver.MemPoolTrimTo(handle, 0);
  driver.MemPoolDestroy(handle);
}

BaselineStorage::BaselineStorage(std::shared_ptr<DriverPool> pool,
                                 CUstream stream)
    : pool_(std::move(pool)), stream_(stream), last_id_(NewIdRange()) {}

BaselineStorage::~BaselineStorage() {
  for (const auto& [id, buffer] : buffers_) pending_.push_back(buffer.pointer);
  Flush().IgnoreError();
}

absl::StatusOr<StorageHandle> BaselineStorage::Alloc(uint64_t size) {
  CUdeviceptr pointer = 0;
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(pool_->driver, MemAllocFromPoolAsync,
                                     &pointer, size, pool_->handle, stream_));
  const StorageId id = {++last_id_};
  buffers_.emplace(id, Buffer{pointer, size});
  return StorageHandle{.id = id, .size = size};
}

absl::StatusOr<StorageResource> BaselineStorage::Get(
    const StorageHandle& handle) {
  const auto found = buffers_.find(handle.id);
  if (found == buffers_.end()) return UnknownId();
  const Buffer& buffer = found->second;
  if (!RangeFits(handle.offset, handle.size, buffer.size)) {
    return RangeError(handle.id, handle.offset, handle.size, buffer.size);
  }
  CUdeviceptr& slot = ring_[++generation_ % ring_.size()];
  slot = buffer.pointer + handle.offset;
  return StorageResource{.pointer = slot,
                         .offset = handle.offset,
                         .size = handle.size,
                         .binding = {&slot, generation_, handle.id}};
}

absl::Status BaselineStorage::Dealloc(StorageId id) {
  const auto found = buffers_.find(id);
  if (found == buffers_.end()) return UnknownId();
  pending_.push_back(found->second.pointer);
  buffers_.erase(found);
  return absl::OkStatus();
}

absl::Status BaselineStorage::Flush() {
  for (; !pending_.empty(); pending_.pop_back()) {
    STOWAGE_RETURN_IF_ERROR(
        STOWAGE_CU(pool_->driver, MemFreeAsync, pending_.back(), stream_));
  }
  return absl::OkStatus();
}

absl::StatusOr<Storages<BaselineStorage>> OpenBaselineStorages(
    Gpu& gpu, uint32_t streams) {
  STOWAGE_ASSIGN_OR_RETURN(const std::shared_ptr<DriverPool> pool,
                           DriverPool::Create(gpu));
  STOWAGE_ASSIGN_OR_RETURN(const std::vector<CUstream> handles,
                           gpu.streams().First(streams));
  Storages<BaselineStorage> storages;
  for (CUstream stream : handles) {
    storages.push_back(std::make_unique<BaselineStorage>(pool, stream));
  }
  return storages;
}

}  // namespace stowage::bench
