// Primary contexts, and the per-thread driver state that a call may borrow.

#ifndef STOWAGE_CUDA_BACKEND_CONTEXT_H_
#define STOWAGE_CUDA_BACKEND_CONTEXT_H_

#include <cuda.h>

#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/driver.h"

namespace stowage {

// A device's primary context: the one that the CUDA runtime, and so PyTorch and
// CuPy, use too. It is retained at first use and lives as long as the process.
// Thread-safe.
class Context {
 public:
  // Fails as LoadDriver does, and for a device that does not exist. A failure
  // to make the context is not remembered: the next call tries again.
  static absl::StatusOr<const Context*> Get(int device);

  // Whether Get(device) has succeeded. Never loads or calls the driver.
  static bool Exists(int device);

  // Loads the driver, but makes no context.
  static absl::StatusOr<int> DeviceCount();

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Driver& driver() const { return driver_; }
  int device() const { return device_; }
  CUcontext handle() const { return handle_; }

 private:
  Context(const Driver& driver, int device, CUcontext handle)
      : driver_(driver), device_(device), handle_(handle) {}

  const Driver& driver_;
  const int device_;
  const CUcontext handle_;
};

// Makes a context current on this thread for a scope, then puts back what the
// caller had, even if that was none. In a forked child it fails without a
// driver call.
class ScopedContext {
 public:
  explicit ScopedContext(const Context& context);
  ~ScopedContext();

  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;

  // Not OK when the context could not be made current.
  const absl::Status& status() const { return status_; }

 private:
  const Driver& driver_;
  absl::Status status_;
  bool pushed_ = false;
};

// For a scope, lets this thread make the calls that would otherwise ruin a
// stream capture anywhere in the process, such as cuEventQuery and cuMemAlloc.
class RelaxedCaptureMode {
 public:
  explicit RelaxedCaptureMode(const Driver& driver);
  ~RelaxedCaptureMode();

  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

  // Not OK when the mode could not be changed.
  const absl::Status& status() const { return status_; }

 private:
  const Driver& driver_;
  CUstreamCaptureMode callers_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  absl::Status status_;
};

// Makes one driver call, which `name` names, with the context current and in
// relaxed capture mode.
template <typename Call>
absl::Status CallDriver(const Context& context, const char* name, Call call) {
  const ScopedContext current(context);
  if (!current.status().ok()) return current.status();
  const RelaxedCaptureMode relaxed(context.driver());
  if (!relaxed.status().ok()) return relaxed.status();
  return CudaStatus(context.driver(), call(), name);
}

// Has `queue` put work on a new stream, with the context current, and waits for
// that work alone. Thread-safe, and harms no capture.
absl::Status RunOnOwnStream(const Context& context,
                            const std::function<absl::Status(CUstream)>& queue);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CONTEXT_H_
