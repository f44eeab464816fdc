#include "stowage/cuda_backend/share/share_link.h"

#include <cstdint>
#include <tuple>
#include <utility>

#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/share/signal_line.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

struct QueuedSignal {
  std::shared_ptr<SignalLine> line;
  uint64_t number;
};

// Unlike a host function, a stream callback also runs after a kernel has
// failed.
void CUDA_CB OnWorkDone(CUstream /*stream*/, CUresult result, void* data) {
  const std::unique_ptr<QueuedSignal> signal(static_cast<QueuedSignal*>(data));
  if (result == CUDA_SUCCESS) {
    signal->line->Finish(signal->number);
  } else {
    signal->line->Fail(result);
  }
}

}  // namespace

ShareLink::ShareLink(const Context& context, std::shared_ptr<SignalLine> line)
    : context_(&context), line_(std::move(line)) {}

absl::Status ShareLink::CheckOpen() const {
  if (InForkedChild()) return ForkedChildError();
  if (line_ != nullptr) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument, "the share link is closed");
}

absl::Status ShareLink::Signal(CUstream stream) {
  STOWAGE_RETURN_IF_ERROR(CheckOpen());
  const ScopedContext current(*context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  STOWAGE_RETURN_IF_ERROR(CheckStreamIsIn(*context_, stream));
  STOWAGE_ASSIGN_OR_RETURN(const bool capturing,
                           CudaStream(*context_, stream).IsBlocked());
  if (capturing) {
    return MakeError(ErrorKind::kCapturing,
                     "a stream cannot signal another process during a capture");
  }
  const Driver& driver = context_->driver();
  const RelaxedCaptureMode relaxed(driver);
  STOWAGE_RETURN_IF_ERROR(relaxed.status());

  const uint64_t number = line_->Begin();
  // An idle stream's signal arrives even if the process exits at once.
  if (driver.StreamQuery(stream) == CUDA_SUCCESS) {
    line_->Finish(number);
    return absl::OkStatus();
  }
  auto signal = std::make_unique<QueuedSignal>(QueuedSignal{line_, number});
  const CUresult result =
      driver.StreamAddCallback(stream, OnWorkDone, signal.get(), 0);
  if (result == CUDA_SUCCESS) {
    std::ignore = signal.release();
  } else {
    line_->Fail(result);
  }
  return CudaStatus(driver, result, "cuStreamAddCallback");
}

absl::Status ShareLink::Wait(Timeout timeout) {
  STOWAGE_RETURN_IF_ERROR(CheckOpen());
  return line_->Take(Deadline(timeout));
}

}  // namespace stowage
