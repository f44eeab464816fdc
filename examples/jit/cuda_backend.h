#ifndef STOWAGE_EXAMPLES_JIT_CUDA_BACKEND_H_
#define STOWAGE_EXAMPLES_JIT_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/examples/jit/backend.h"

namespace stowage::jit {

// Compiles kernels with NVRTC and launches them on a stream of device 0, with a
// CudaStorage on a pool of its own. A replay is a CUDA graph.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(
    CudaDevice::Backing backing);

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_CUDA_BACKEND_H_
