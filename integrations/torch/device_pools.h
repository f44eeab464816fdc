// Stowage's pool on each device, in PyTorch's terms.

#ifndef STOWAGE_INTEGRATIONS_TORCH_DEVICE_POOLS_H_
#define STOWAGE_INTEGRATIONS_TORCH_DEVICE_POOLS_H_

#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/block.h"

namespace stowage::torch {

struct DeviceMemory {
  // Also makes the device's context current.
  explicit DeviceMemory(DeviceIndex device) {
    const c10::cuda::CUDAGuard guard(device);
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  }

  size_t free = 0;
  size_t total = 0;
};

// Thread-safe, once SetCount has been called.
class DevicePools {
 public:
  void SetCount(int count) {
    pools_ = std::vector<std::atomic<stowage_pool*>>(count);
  }
  DeviceIndex count() const { return static_cast<DeviceIndex>(pools_.size()); }

  // Whether a pool that is open is in the checked mode.
  bool checked() const { return checked_; }

  // Null until PyTorch uses the device, so that asking starts no context.
  stowage_pool* Find(DeviceIndex device) const {
    TORCH_CHECK(static_cast<size_t>(device) < pools_.size(), "device ",
                int{device}, " does not exist, or CUDA has not been started");
    return pools_[device];
  }

  stowage_pool* Open(DeviceIndex device) {
    stowage_pool* pool = Find(device);
    if (pool != nullptr) return pool;
    // Callers count on a current context after a first tensor.
    const DeviceMemory started(device);
    Check(stowage_device_pool(device, &pool));
    int checked = 0;
    Check(stowage_is_checked(device, &checked));
    if (checked != 0) checked_ = true;
    return pools_[device] = pool;
  }

  stowage_statistics Statistics(DeviceIndex device) const {
    stowage_statistics now{};
    if (stowage_pool* pool = Find(device)) {
      Check(stowage_pool_statistics(pool, &now));
    }
    return now;
  }

  // The most that the pool may hold.
  uint64_t Limit(DeviceIndex device) {
    uint64_t limit = 0;
    Check(stowage_pool_limit(Open(device), &limit));
    return std::min<uint64_t>(limit, DeviceMemory(device).total);
  }

  double Fraction(DeviceIndex device) {
    return static_cast<double>(Limit(device)) /
           static_cast<double>(DeviceMemory(device).total);
  }

  void SetFraction(DeviceIndex device, double fraction) {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "the memory fraction ",
                fraction, " is not from 0 to 1");
    stowage_pool* const pool = Open(device);
    const auto total = static_cast<double>(DeviceMemory(device).total);
    Check(stowage_pool_set_limit(
        pool, fraction == 1 ? STOWAGE_NO_LIMIT
                            : static_cast<uint64_t>(fraction * total)));
  }

  // The largest allocation that may succeed. Free memory need not be in a row.
  uint64_t Room(DeviceIndex device) {
    const uint64_t limit = Limit(device);
    const stowage_statistics now = Statistics(device);
    const uint64_t most =
        std::min(limit, now.held_bytes + DeviceMemory(device).free);
    const uint64_t used =
        now.live_bytes + now.pending_bytes + now.padding_bytes;
    return most - std::min(most, used);
  }

 private:
  std::vector<std::atomic<stowage_pool*>> pools_;
  std::atomic<bool> checked_ = false;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_DEVICE_POOLS_H_
