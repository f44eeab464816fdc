#ifndef STOWAGE_INTEGRATIONS_C_STREAMS_H_
#define STOWAGE_INTEGRATIONS_C_STREAMS_H_

#include "absl/status/status.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/error.h"

namespace stowage::c {

// The host waits for the stream's work so far, and harms no capture.
inline absl::Status WaitFor(const CudaStream& stream) {
  STOWAGE_ASSIGN_OR_RETURN(const bool blocked, stream.IsBlocked());
  if (blocked) {
    return MakeError(ErrorKind::kCapturing,
                     "the host cannot wait for a stream during its capture");
  }
  return CallDriver(stream.context(), "cuStreamSynchronize", [&] {
    return stream.context().driver().StreamSynchronize(stream.handle());
  });
}

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_STREAMS_H_
