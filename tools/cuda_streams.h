#ifndef STOWAGE_TOOLS_CUDA_STREAMS_H_
#define STOWAGE_TOOLS_CUDA_STREAMS_H_

#include <cuda.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/error.h"

namespace stowage {

// Owns non-blocking streams of one device, and makes them as they are needed.
class CudaStreams {
 public:
  explicit CudaStreams(const Context& context) : context_(context) {}
  ~CudaStreams() {
    for (CUstream stream : streams_) context_.driver().StreamDestroy(stream);
  }

  CudaStreams(const CudaStreams&) = delete;
  CudaStreams& operator=(const CudaStreams&) = delete;

  // The same streams on every call.
  absl::StatusOr<std::vector<CUstream>> First(uint32_t count) {
    const Driver& driver = context_.driver();
    const ScopedContext scope(context_);
    STOWAGE_RETURN_IF_ERROR(scope.status());
    while (streams_.size() < count) {
      CUstream stream;
      STOWAGE_RETURN_IF_ERROR(CudaStatus(
          driver, driver.StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
          "cuStreamCreate"));
      streams_.push_back(stream);
    }
    return std::vector(streams_.begin(), streams_.begin() + count);
  }

 private:
  const Context& context_;
  std::vector<CUstream> streams_;
};

}  // namespace stowage

#endif  // STOWAGE_TOOLS_CUDA_STREAMS_H_
