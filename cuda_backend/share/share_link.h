#ifndef STOWAGE_CUDA_BACKEND_SHARE_SHARE_LINK_H_
#define STOWAGE_CUDA_BACKEND_SHARE_SHARE_LINK_H_

#include <cuda.h>

#include <memory>

#include "absl/status/status.h"
#include "stowage/cuda_backend/share/deadline.h"  // IWYU pragma: export

namespace stowage {

class Context;
class SignalLine;

// Orders the work of the two processes that share a buffer, in both directions.
// One side's nth Wait returns once the work before the other side's first n
// Signals has finished.
//
// It is the host that waits, never the GPU: so no stream can be left waiting
// for a dead process, and no kernel starts on what such a process half wrote.
//
// A link and its buffer end apart. Drop the link when no more ordering is
// needed; its signals so far still arrive. It holds one file descriptor. Any
// threads may signal and wait: each signal ends one Wait. Neither call needs a
// current context.
class ShareLink {
 public:
  // Closed, like one that has been moved from.
  ShareLink() = default;
  // For exports and imports.
  ShareLink(const Context& context, std::shared_ptr<SignalLine> line);

  ShareLink(ShareLink&&) = default;
  ShareLink& operator=(ShareLink&&) = default;

  // Tells the other side when the work queued so far on `stream`, of the
  // buffer's device, has finished. Does not block, and does not mind if the
  // other side is gone. Fails with kCapturing in a capture. A stream that is
  // refused changes nothing; if the signal then cannot be queued, the other
  // side's later Waits fail too.
  absl::Status Signal(CUstream stream);

  // Blocks until the other side's next signal. Work queued after that, on any
  // stream, sees its writes. Fails with kDriver if its work failed, and with
  // kSystem and the errno value EPIPE if it ended or dropped its link first.
  absl::Status Wait(Timeout timeout = kNoTimeout);

 private:
  absl::Status CheckOpen() const;

  const Context* context_ = nullptr;
  std::shared_ptr<SignalLine> line_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_SHARE_LINK_H_
