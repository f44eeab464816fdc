// What an embedder would write without Stowage: the driver's stream-ordered
// allocator with a raised release threshold, and a hash map from id to buffer.

#ifndef STOWAGE_BENCHMARKS_BASELINE_H_
#define STOWAGE_BENCHMARKS_BASELINE_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/tools/trace_player.h"

namespace stowage::bench {

// A pool for cuMemAllocFromPoolAsync that keeps its free memory until it is
// destroyed. Unlike the device's default pool, it is sure to start empty.
class DriverPool {
 public:
  static absl::StatusOr<std::unique_ptr<DriverPool>> Create(const Gpu& gpu);

  DriverPool(const Driver& driver, CUmemoryPool handle)
      : driver(driver), handle(handle) {}
  ~DriverPool();

  DriverPool(const DriverPool&) = delete;
  DriverPool& operator=(const DriverPool&) = delete;

  const Driver& driver;
  const CUmemoryPool handle;
};

// Knows only its own buffers: one cannot be used or freed through another.
class BaselineStorage final : public ComputeStorage {
 public:
  BaselineStorage(std::shared_ptr<DriverPool> pool, CUstream stream);
  ~BaselineStorage() override;

  uint64_t alignment() const override { return 256; }
  absl::StatusOr<StorageHandle> Alloc(uint64_t size) override;
  absl::StatusOr<StorageResource> Get(const StorageHandle& handle) override;
  absl::Status Dealloc(StorageId id) override;
  absl::Status Flush() override;

 private:
  struct Buffer {
    CUdeviceptr pointer;
    uint64_t size;
  };

  const std::shared_ptr<DriverPool> pool_;
  const CUstream stream_;
  uint64_t last_id_;
  absl::flat_hash_map<StorageId, Buffer> buffers_;
  std::vector<CUdeviceptr> pending_;
  std::array<CUdeviceptr, kBindingRingSize> ring_ = {};
  uint64_t generation_ = 0;
};

absl::StatusOr<Storages<BaselineStorage>> OpenBaselineStorages(
    Gpu& gpu, uint32_t streams);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_BASELINE_H_
