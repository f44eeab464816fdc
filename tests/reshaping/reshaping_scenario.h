#ifndef STOWAGE_TESTS_RESHAPING_RESHAPING_SCENARIO_H_
#define STOWAGE_TESTS_RESHAPING_RESHAPING_SCENARIO_H_

#include <cstdint>

#include "stowage/tests/scenarios/storage_scenario.h"  // IWYU pragma: export

namespace stowage::test {

inline uint64_t AddressOf(CudaStorage& storage, const StorageHandle& handle) {
  const absl::StatusOr<StorageResource> resource = storage.Get(handle);
  EXPECT_OK(resource);
  return resource.ok() ? resource->pointer : 0;
}

// Writes the pattern that Verify expects into the handle's range.
inline void Fill(CudaStorage& storage, const StorageHandle& handle) {
  FillPattern({storage.stream()}, AddressOf(storage, handle), handle.size,
              handle.id.value, handle.offset);
}

inline StorageHandle NewFilled(CudaStorage& storage, uint64_t size,
                               const Placement& placement) {
  const absl::StatusOr<StorageHandle> handle = storage.Alloc(size, placement);
  EXPECT_OK(handle);
  if (handle.ok()) Fill(storage, *handle);
  return handle.value_or(StorageHandle{});
}

// Once the stream's work and its fences have passed, with no trim.
inline uint64_t HeldAtRest(CudaStorage& storage) {
  storage.pool().statistics();
  Synchronize({storage.stream()});
  return storage.pool().statistics().held_bytes;
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_RESHAPING_RESHAPING_SCENARIO_H_
