#include "stowage/cuda_backend/device_memory.h"

#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/error.h"

namespace stowage {

absl::StatusOr<DeviceMemory> QueryDeviceMemory(int device) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  size_t available = 0;
  size_t total = 0;
  STOWAGE_RETURN_IF_ERROR(CallDriver(*context, "cuMemGetInfo", [&] {
    return context->driver().MemGetInfo(&available, &total);
  }));
  return DeviceMemory{total - available, available, total};
}

absl::Status ZeroNow(const Context& context, uint64_t address, uint64_t size) {
  const Driver& driver = context.driver();
  return RunOnOwnStream(context, [&](CUstream stream) {
    return CudaStatus(driver, driver.MemsetD8Async(address, 0, size, stream),
                      "cuMemsetD8Async");
  });
}

}  // namespace stowage
