#ifndef STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_
#define STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_

#include <cstdint>

#include "absl/status/statusor.h"

namespace stowage {

// A whole GPU as the driver sees it: every process, context and library counts.
struct DeviceMemory {
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};

// Thread-safe, needs no current context and harms no capture. Fails as
// Context::Get does.
absl::StatusOr<DeviceMemory> QueryDeviceMemory(int device);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_
