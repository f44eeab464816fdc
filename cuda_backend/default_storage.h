#ifndef STOWAGE_CUDA_BACKEND_DEFAULT_STORAGE_H_
#define STOWAGE_CUDA_BACKEND_DEFAULT_STORAGE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "stowage/runtime/compute_storage.h"

namespace stowage {

// A CudaStorage on device 0's legacy stream, or a SystemStorage if this process
// has no usable GPU. A GPU that is there but fails is an error.
absl::StatusOr<std::unique_ptr<ComputeStorage>> CreateDefaultStorage();

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DEFAULT_STORAGE_H_
