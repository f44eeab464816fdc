// Streams and events.

#include <atomic>
#include <memory>

#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

// The point that the host asks about when it queries or waits for a stream.
CUresult ObserveStream(CUstream handle, Point& point) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  if (stream->capture) {
    return Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  STOWAGE_FAKE_TRY(CheckLegacyUse(*stream));
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  point = EndOf(stream->queue);
  return CUDA_SUCCESS;
}

CUresult ObserveEvent(CUevent handle, Point& point) {
  const std::shared_ptr<Event> event = state().events.Find(handle);
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (event->capture) {
    return event->capture->ended()
               ? CUDA_ERROR_INVALID_VALUE
               : Ruin(*event->capture, CUDA_ERROR_CAPTURED_EVENT);
  }
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  point = event->point;
  return CUDA_SUCCESS;
}

CUresult Poll(const Point& point) {
  state().scheduler.TakeTurn();
  STOWAGE_FAKE_TRY(StickyError());
  return point.passed() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

}  // namespace

CUresult calls::StreamCreate(CUstream* handle, unsigned int flags) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  *handle = state().streams.Add(
      NewStream(device, (flags & CU_STREAM_NON_BLOCKING) == 0));
  return CUDA_SUCCESS;
}

CUresult calls::StreamDestroy(CUstream handle) {
  const std::shared_ptr<Stream> stream = state().streams.Remove(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->capture && stream == stream->capture->streams.front()) {
    AbandonCapture(stream->capture);
  }
  return CUDA_SUCCESS;
}

CUresult calls::StreamSynchronize(CUstream handle) {
  Point point;
  STOWAGE_FAKE_TRY(ObserveStream(handle, point));
  return HostWait({point});
}

CUresult calls::StreamQuery(CUstream handle) {
  Point point;
  STOWAGE_FAKE_TRY(ObserveStream(handle, point));
  return Poll(point);
}

CUresult calls::StreamWaitEvent(CUstream stream_handle, CUevent event_handle,
                                unsigned int flags) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  const std::shared_ptr<Event> event = state().events.Find(event_handle);
  if (event == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (flags == CU_EVENT_WAIT_EXTERNAL && stream->capture == nullptr) {
    return CUDA_ERROR_ILLEGAL_STATE;
  }
  if (stream->capture || event->capture) {
    return WaitInCapture(stream, event_handle, *event, flags);
  }
  return Submit(stream, nullptr, event->point);
}

CUresult calls::StreamAddCallback(CUstream handle, CUstreamCallback callback,
                                  void* data, unsigned int flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  if (stream->capture) {
    return Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  const auto returned = std::make_shared<std::atomic<bool>>(false);
  const Work work = [=](const Attempt& attempt) {
    if (attempt.earlier == 0) {
      state().callback_thread.Post([=, result = StickyError()] {
        callback(handle, result, data);
        *returned = true;
      });
    }
    return returned->load();
  };
  STOWAGE_FAKE_TRY(Submit(stream, work, {}, /*survives_fault=*/true));
  // Whoever waits for a callback may make no driver call meanwhile.
  state().scheduler.RunInBackground(EndOf(stream->queue));
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(google-runtime-int): the driver's own signature.
CUresult calls::StreamGetId(CUstream handle, unsigned long long* id) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  if (stream->capture) {
    return Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  *id = stream->id;
  return CUDA_SUCCESS;
}

CUresult calls::StreamGetCtx(CUstream handle, CUcontext* context) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  *context = ContextOf(stream->device());
  return CUDA_SUCCESS;
}

CUresult calls::EventCreate(CUevent* handle, unsigned int /*flags*/) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  *handle =
      state().events.Add(std::make_shared<Event>(Event{.device = device}));
  return CUDA_SUCCESS;
}

CUresult calls::EventDestroy(CUevent handle) {
  return state().events.Remove(handle) ? CUDA_SUCCESS
                                       : CUDA_ERROR_INVALID_HANDLE;
}

CUresult calls::EventRecord(CUevent event_handle, CUstream stream_handle) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  const std::shared_ptr<Event> event = state().events.Find(event_handle);
  if (event == nullptr || event->device != stream->device()) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (stream->capture == nullptr) {
    // Even on an idle stream, a record takes a while.
    STOWAGE_FAKE_TRY(Submit(stream, nullptr));
    event->point = EndOf(stream->queue);
  } else if (stream->capture->ruined) {
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  }
  event->capture = stream->capture;
  event->frontier = stream->frontier;
  return CUDA_SUCCESS;
}

CUresult calls::EventQuery(CUevent handle) {
  Point point;
  STOWAGE_FAKE_TRY(ObserveEvent(handle, point));
  return Poll(point);
}

CUresult calls::EventSynchronize(CUevent handle) {
  Point point;
  STOWAGE_FAKE_TRY(ObserveEvent(handle, point));
  return HostWait({point});
}

}  // namespace stowage::fake
