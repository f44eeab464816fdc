// The checked mode, which finds kernels' writes outside their buffers. See
// docs/checking.md.

#ifndef STOWAGE_CUDA_BACKEND_CHECK_CHECKED_MODE_H_
#define STOWAGE_CUDA_BACKEND_CHECK_CHECKED_MODE_H_

#include "absl/status/status.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// Puts a new, named pool of `context`'s into the mode if STOWAGE_CHECK says so.
// It is then checked when the process exits, too.
absl::Status ApplyCheckedMode(const Context& context, Pool& pool);

// CudaDevice::CheckWrites, which see.
absl::Status CheckWritesIn(Pool& pool);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_CHECKED_MODE_H_
