#ifndef STOWAGE_CUDA_BACKEND_CUDA_STREAM_H_
#define STOWAGE_CUDA_BACKEND_CUDA_STREAM_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/cuda_event.h"
#include "stowage/runtime/pool/biased_lock.h"
#include "stowage/runtime/pool/fence.h"
#include "stowage/runtime/pool/stream_clock.h"

namespace stowage {

inline bool IsLegacyStream(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY;
}

inline bool IsDefaultStream(CUstream stream) {
  return IsLegacyStream(stream) || stream == CU_STREAM_PER_THREAD;
}

// For the hot paths: false only if the explicit `stream` is surely not being
// captured.
inline bool MayBeCapturing(const Driver& driver, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.StreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// The primary context that the explicit `stream` was made in.
absl::StatusOr<const Context*> ContextOfStream(const Context& likely,
                                               CUstream stream);

// Fails unless `stream` is a default stream or was made in `context`.
absl::Status CheckStreamIsIn(const Context& context, CUstream stream);

// The same for `stream` on every thread where it means the same stream. Both
// handles and these keys pass on to later streams.
inline const void* KeyOf(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) return &CurrentThread();
  return stream == CU_STREAM_LEGACY ? nullptr : stream;
}

// Tells apart the streams that have one key in turn. `stream` is not the legacy
// stream, and not an explicit one that is being captured.
absl::StatusOr<uint64_t> IdOf(const Driver& driver, CUstream stream);

// For a storage's stream, which outlives it.
inline Reach ReachOf(CUstream stream) {
  return IsDefaultStream(stream) ? Reach::kLastResort : Reach::kAlways;
}

// Whether a stream is being captured, and into what.
struct Capture {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  // Unique in the process.
  cuuint64_t id = 0;
  CUgraph graph = nullptr;

  // False also for a capture that has failed, whose work will never run.
  bool active() const { return status == CU_STREAM_CAPTURE_STATUS_ACTIVE; }
};

// `stream` is not the legacy stream.
absl::StatusOr<Capture> CaptureOn(const Context& context, CUstream stream);

// A stream that somebody else owns. The default handles mean `context`'s legacy
// stream, and the per-thread stream that the constructing thread has in it. No
// method needs a current context, or harms a capture. Thread-safe.
class CudaStream final : public Stream {
 public:
  CudaStream(const Context& context, CUstream handle);

  const Context& context() const { return context_; }
  CUstream handle() const { return handle_; }

  // False if handle() means another stream on this thread.
  bool IsReachableHere() const;

  // None for a stream that is not reachable here.
  absl::StatusOr<Capture> CurrentCapture() const;
  // Whether the stream can take no real work now, or is not reachable here.
  absl::StatusOr<bool> IsBlocked() const;

  // Fails with kUnavailable for the per-thread stream of a thread that is gone.
  absl::StatusOr<std::shared_ptr<Event>> Record() override;
  absl::StatusOr<std::shared_ptr<Event>> RecordInOwnCall() override;
  absl::StatusOr<bool> Wait(Event& event) override;
  uint64_t name() const override {
    return reinterpret_cast<uintptr_t>(handle_);
  }

  // After kUnavailable: blocks until the thread's work is done. Only a wait for
  // the device reaches it, which is made just once.
  absl::Status WaitForExitedThread();

  // The bare driver calls, which a capture takes into its graph.
  absl::StatusOr<std::shared_ptr<CudaEvent>> BareRecord();
  absl::Status BareWait(const CudaEvent& event, CUevent_wait_flags flags);

 private:
  // These need the context current.
  absl::StatusOr<bool> IsCapturing(CUstream stream) const;
  absl::StatusOr<std::shared_ptr<CudaEvent>> RecordOn(CUstream stream);

  const Context& context_;
  const CUstream handle_;
  // Of a per-thread stream only.
  const ThreadRecord* const thread_;
  const uint64_t thread_serial_;
  std::atomic<bool> thread_is_done_{false};
  const std::shared_ptr<EventCache> events_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CUDA_STREAM_H_
