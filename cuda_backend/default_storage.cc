#include "stowage/cuda_backend/default_storage.h"

#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/runtime/system_storage.h"

namespace stowage {

absl::StatusOr<std::unique_ptr<ComputeStorage>> CreateDefaultStorage() {
  if (Context::DeviceCount().value_or(0) == 0) return SystemStorage::Create();
  return CudaStorage::Create();
}

}  // namespace stowage
