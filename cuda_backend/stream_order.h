#ifndef STOWAGE_CUDA_BACKEND_STREAM_ORDER_H_
#define STOWAGE_CUDA_BACKEND_STREAM_ORDER_H_

#include "absl/status/status.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/cuda_backend/shared_buffer.h"

namespace stowage {

// Whether a stream can wait for `fence`, which may be null.
bool HasDriverEvent(const FencePtr& fence);

// Puts the later work of `stream` behind another storage's use of a buffer.
// `graph` is that of the capture that `stream` is in, or null. Fails with
// kCapturing if the other stream is in a capture that this one is not in: CUDA
// has no way to wait for it. The caller holds no arena's lock.
absl::Status OrderBehind(const SharedBuffer::Use& use, CudaStream& stream,
                         GraphMemory* graph);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_STREAM_ORDER_H_
