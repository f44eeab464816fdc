#ifndef STOWAGE_INTEGRATIONS_C_DEVICES_H_
#define STOWAGE_INTEGRATIONS_C_DEVICES_H_

#include <array>
#include <atomic>
#include <cstddef>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"

namespace stowage::c {

// By ordinal. Lets the hot paths find their device without a lock.
inline constinit std::array<std::atomic<CudaDevice*>, 1024> open_devices{};

// Null unless the device is open.
inline CudaDevice* FindDevice(int ordinal) {
  const auto index = static_cast<size_t>(ordinal);
  return index < open_devices.size()
             ? open_devices[index].load(std::memory_order_acquire)
             : nullptr;
}

// CudaDevice::Get, which also brings the device within stowage_empty_cache's
// reach. The device is never destroyed.
absl::StatusOr<CudaDevice*> OpenDevice(int ordinal);

// The open device that has `pool`, or null.
CudaDevice* DeviceOf(const MemoryPool* pool);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_DEVICES_H_
