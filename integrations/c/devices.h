#ifndef STOWAGE_INTEGRATIONS_C_DEVICES_H_
#define STOWAGE_INTEGRATIONS_C_DEVICES_H_

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"

namespace stowage::c {

// CudaDevice::Get, which also brings the device within stowage_empty_cache's
// reach. The device is never destroyed.
absl::StatusOr<CudaDevice*> OpenDevice(int ordinal);

// The open device that has `pool`, or null.
CudaDevice* DeviceOf(const MemoryPool* pool);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_DEVICES_H_
