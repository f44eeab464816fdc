#ifndef STOWAGE_CUDA_BACKEND_KERNEL_LAUNCH_H_
#define STOWAGE_CUDA_BACKEND_KERNEL_LAUNCH_H_

#include <cuda.h>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/kernel_argument.h"

namespace stowage {

struct Dim3 {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

struct LaunchShape {
  Dim3 grid;
  Dim3 block;
  unsigned shared_bytes = 0;
};

// Launches `kernel` on the storage's stream, then flushes the storage. If the
// launch fails nothing is flushed, so it can be tried again with the same
// bindings.
absl::Status Launch(CudaStorage& storage, CUfunction kernel,
                    const LaunchShape& shape,
                    absl::Span<const KernelArgument> arguments);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_KERNEL_LAUNCH_H_
