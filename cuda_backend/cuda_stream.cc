#include "stowage/cuda_backend/cuda_stream.h"

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

absl::Status CapturingError() {
  return MakeError(ErrorKind::kCapturing,
                   "the stream that last used the memory is being captured");
}

}  // namespace

absl::StatusOr<const Context*> ContextOfStream(const Context& likely,
                                               CUstream stream) {
  const Driver& driver = likely.driver();
  CUcontext handle = nullptr;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver, driver.StreamGetCtx(stream, &handle), "cuStreamGetCtx"));
  if (handle == likely.handle()) return &likely;

  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.CtxPushCurrent(handle), "cuCtxPushCurrent"));
  CUdevice device = 0;
  const absl::Status status =
      CudaStatus(driver, driver.CtxGetDevice(&device), "cuCtxGetDevice");
  CUcontext popped = nullptr;
  STOWAGE_RETURN_IF_ERROR(Insist([&] {
    return CudaStatus(driver, driver.CtxPopCurrent(&popped), "cuCtxPopCurrent");
  }));
  STOWAGE_RETURN_IF_ERROR(status);
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  if (context->handle() == handle) return context;
  return MakeError(ErrorKind::kInvalidArgument,
                   "the stream was not made in a device's primary context");
}

absl::Status CheckStreamIsIn(const Context& context, CUstream stream) {
  if (InForkedChild()) return ForkedChildError();
  if (IsDefaultStream(stream)) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const Context* actual,
                           ContextOfStream(context, stream));
  if (actual == &context) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("the stream is on device ", actual->device(),
                                ", not on device ", context.device()));
}

absl::StatusOr<uint64_t> IdOf(const Driver& driver, CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) return CurrentThread().serial.load();
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.StreamGetId(stream, &id), "cuStreamGetId"));
  return id;
}

absl::StatusOr<Capture> CaptureOn(const Context& context, CUstream stream) {
  const ScopedContext current(context);
  STOWAGE_RETURN_IF_ERROR(current.status());
  const Driver& driver = context.driver();
  Capture capture;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver,
      driver.StreamGetCaptureInfo(stream, &capture.status, &capture.id,
                                  &capture.graph, nullptr, nullptr),
      "cuStreamGetCaptureInfo"));
  return capture;
}

CudaStream::CudaStream(const Context& context, CUstream handle)
    : context_(context),
      handle_(handle),
      thread_(handle == CU_STREAM_PER_THREAD ? &CurrentThread() : nullptr),
      thread_serial_(thread_ != nullptr ? thread_->serial.load() : 0),
      events_(std::make_shared<EventCache>(context)) {}

bool CudaStream::IsReachableHere() const {
  return thread_ == nullptr || CurrentThread().serial == thread_serial_;
}

absl::StatusOr<Capture> CudaStream::CurrentCapture() const {
  if (IsLegacyStream(handle_) || !IsReachableHere()) return Capture();
  return CaptureOn(context_, handle_);
}

absl::StatusOr<bool> CudaStream::IsCapturing(CUstream stream) const {
  const Driver& driver = context_.driver();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver.StreamIsCapturing(stream, &status);
  // The legacy stream may not be used while a blocking stream is captured.
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(driver, result, "cuStreamIsCapturing"));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

absl::StatusOr<bool> CudaStream::IsBlocked() const {
  if (!IsReachableHere()) return true;
  const ScopedContext current(context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  return IsCapturing(handle_);
}

absl::StatusOr<std::shared_ptr<CudaEvent>> CudaStream::RecordOn(
    CUstream stream) {
  STOWAGE_ASSIGN_OR_RETURN(std::shared_ptr<CudaEvent> event, events_->Take());
  const Driver& driver = context_.driver();
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver, driver.EventRecord(event->handle(), stream), "cuEventRecord"));
  return event;
}

absl::StatusOr<std::shared_ptr<Event>> CudaStream::RecordInOwnCall() {
  const ScopedContext current(context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  // The legacy stream runs behind every living thread's per-thread stream.
  CUstream stream = IsReachableHere() ? handle_ : CU_STREAM_LEGACY;
  const auto check = [&]() -> absl::Status {
    if (thread_ != nullptr && thread_->serial != thread_serial_) {
      return MakeError(ErrorKind::kUnavailable,
                       "the per-thread stream's thread has exited");
    }
    STOWAGE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    if (!capturing) return absl::OkStatus();
    return CapturingError();
  };
  STOWAGE_RETURN_IF_ERROR(check());
  STOWAGE_ASSIGN_OR_RETURN(std::shared_ptr<CudaEvent> event, RecordOn(stream));
  // The stream's own thread may have begun a capture, or exited, in between.
  STOWAGE_RETURN_IF_ERROR(check());
  return event;
}

absl::StatusOr<std::shared_ptr<Event>> CudaStream::Record() {
  STOWAGE_ASSIGN_OR_RETURN(std::shared_ptr<Event> event, RecordInOwnCall());
  // The stream's own thread may even have begun and ended a capture meanwhile,
  // whose event would never pass.
  if (!IsLegacyStream(handle_) &&
      static_cast<CudaEvent&>(*event).WasCaptured()) {
    return CapturingError();
  }
  return event;
}

absl::StatusOr<bool> CudaStream::Wait(Event& event) {
  const auto* cuda_event = dynamic_cast<const CudaEvent*>(&event);
  if (cuda_event == nullptr) return event.Passed();
  STOWAGE_ASSIGN_OR_RETURN(const bool blocked, IsBlocked());
  if (blocked) return false;
  STOWAGE_RETURN_IF_ERROR(BareWait(*cuda_event, CU_EVENT_WAIT_DEFAULT));
  return true;
}

absl::Status CudaStream::WaitForExitedThread() {
  if (thread_is_done_) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(DrainContext(context_));
  thread_is_done_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<CudaEvent>> CudaStream::BareRecord() {
  const ScopedContext current(context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  return RecordOn(handle_);
}

absl::Status CudaStream::BareWait(const CudaEvent& event,
                                  CUevent_wait_flags flags) {
  const ScopedContext current(context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  const Driver& driver = context_.driver();
  return CudaStatus(driver,
                    driver.StreamWaitEvent(handle_, event.handle(), flags),
                    "cuStreamWaitEvent");
}

}  // namespace stowage
