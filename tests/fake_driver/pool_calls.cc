// The stream-ordered allocator.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

uint64_t* Attribute(MemoryPool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return &pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return &pool.reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return &pool.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return &pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return &pool.used_high;
    default:
      return nullptr;
  }
}

Work SetUsable(CUdeviceptr address, bool usable) {
  return [=](const Attempt&) {
    if (Region* region = state().memory.Find(address)) region->usable = usable;
    return true;
  };
}

Work ReturnToPool(CUdeviceptr address) {
  return [=](const Attempt&) {
    const Region& region = *state().memory.Find(address);
    if (!region.usable) RecordViolation("a free ran before its allocation");
    region.pool->being_freed -= region.size;
    state().memory.regions().erase(address);
    return true;
  };
}

}  // namespace

CUresult calls::MemPoolCreate(CUmemoryPool* handle,
                              const CUmemPoolProps* properties) {
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  const CUmemLocation& location = properties->location;
  if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      location.type != CU_MEM_LOCATION_TYPE_DEVICE || !IsDevice(location.id)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto pool = std::make_shared<MemoryPool>(state().cards[location.id]);
  pool->access = MaskOf(location.id);
  if (properties->maxSize != 0) pool->max_size = properties->maxSize;
  *handle = state().pools.Add(pool);
  return CUDA_SUCCESS;
}

CUresult calls::MemPoolDestroy(CUmemoryPool handle) {
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  return state().pools.Remove(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult calls::MemPoolSetAttribute(CUmemoryPool handle,
                                    CUmemPool_attribute attribute,
                                    void* value) {
  const std::shared_ptr<MemoryPool> pool = state().pools.Find(handle);
  if (pool == nullptr) return CUDA_ERROR_INVALID_VALUE;
  uint64_t* const field = Attribute(*pool, attribute);
  if (field == &pool->reserved || field == &pool->used) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  // The reuse policies have no field: no address is reused here anyway.
  if (field != nullptr) *field = *static_cast<const uint64_t*>(value);
  return CUDA_SUCCESS;
}

CUresult calls::MemPoolGetAttribute(CUmemoryPool handle,
                                    CUmemPool_attribute attribute,
                                    void* value) {
  const std::shared_ptr<MemoryPool> pool = state().pools.Find(handle);
  const uint64_t* field = pool ? Attribute(*pool, attribute) : nullptr;
  if (field == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<uint64_t*>(value) = *field;
  return CUDA_SUCCESS;
}

CUresult calls::MemPoolSetAccess(CUmemoryPool handle,
                                 const CUmemAccessDesc* changes, size_t count) {
  const std::shared_ptr<MemoryPool> pool = state().pools.Find(handle);
  if (pool == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return ChangeAccess({changes, count}, pool->access);
}

CUresult calls::MemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  const std::shared_ptr<MemoryPool> pool = state().pools.Find(handle);
  if (pool == nullptr) return CUDA_ERROR_INVALID_VALUE;
  pool->TrimTo(keep);
  return CUDA_SUCCESS;
}

CUresult calls::MemAllocFromPoolAsync(CUdeviceptr* address, size_t size,
                                      CUmemoryPool pool_handle,
                                      CUstream stream_handle) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  const std::shared_ptr<MemoryPool> pool = state().pools.Find(pool_handle);
  if (pool == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *address = 0;
  if (size == 0) return CUDA_SUCCESS;
  if (stream->capture) {
    // The graph owns such memory; the pool only lends its properties.
    if (size > pool->card.total) return CUDA_ERROR_OUT_OF_MEMORY;
  } else {
    STOWAGE_FAKE_TRY(CheckLegacyUse(*stream));
    STOWAGE_FAKE_TRY(CheckUnsafeCall());
    if (!pool->Take(size)) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address = state().memory.Place(
      {.kind = stream->capture ? Region::Kind::kGraph : Region::Kind::kPooled,
       .size = size,
       .allocation = std::make_shared<Allocation>(nullptr, size),
       .access = pool->access,
       .made_at = state().scheduler.Now(),
       .usable = false,
       .pool = stream->capture ? nullptr : pool});
  return Submit(stream, SetUsable(*address, true));
}

CUresult calls::MemFreeAsync(CUdeviceptr address, CUstream stream_handle) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  if (address == 0) return CUDA_SUCCESS;
  if (stream->capture == nullptr) {
    STOWAGE_FAKE_TRY(CheckLegacyUse(*stream));
    STOWAGE_FAKE_TRY(CheckUnsafeCall());
  }
  Region* region = state().memory.Find(address);
  if (region != nullptr && region->kind == Region::Kind::kGraph) {
    return Submit(stream, SetUsable(address, false));
  }
  if (region == nullptr || region->pool == nullptr || region->free_queued) {
    return Misuse(CUDA_ERROR_INVALID_VALUE,
                  "cuMemFreeAsync of what is not a live pool allocation");
  }
  // A graph can free only what a graph allocated.
  if (stream->capture) return CUDA_ERROR_INVALID_VALUE;
  region->free_queued = true;
  region->pool->used -= region->size;
  region->pool->being_freed += region->size;
  return Submit(stream, ReturnToPool(address));
}

}  // namespace stowage::fake
