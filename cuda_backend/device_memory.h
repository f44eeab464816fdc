#ifndef STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_
#define STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace stowage {

class Context;

// A whole GPU as the driver sees it: every process, context and library counts.
struct DeviceMemory {
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};

// Thread-safe, needs no current context and harms no capture. Fails as
// Context::Get does.
absl::StatusOr<DeviceMemory> QueryDeviceMemory(int device);

// Fills memory that no work is using with zeros, and waits for that alone.
// Thread-safe, needs no current context and harms no capture.
absl::Status ZeroNow(const Context& context, uint64_t address, uint64_t size);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DEVICE_MEMORY_H_
