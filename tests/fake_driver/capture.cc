#include "stowage/tests/fake_driver/capture.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

template <typename Predicate>
CUresult RuinAllThat(Predicate objects, CUresult error) {
  CUresult result = CUDA_SUCCESS;
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    if (objects(*capture)) result = Ruin(*capture, error);
  }
  return result;
}

bool WouldJoin(const Stream& stream, const Capture& capture) {
  return stream.is_legacy &&
         absl::c_any_of(capture.streams, [&](const auto& member) {
           return member->queue->syncs_with_legacy &&
                  member->device() == stream.device();
         });
}

// Whether every node leads to the origin stream's last ones.
bool IsJoined(const Capture& capture) {
  const std::vector<Graph::Node>& nodes =
      state().graphs.Find(capture.graph)->nodes;
  std::vector<bool> joined(nodes.size());
  for (const size_t last : capture.streams.front()->frontier)
    joined[last] = true;
  for (size_t node = nodes.size(); node-- > 0;) {
    if (!joined[node]) return false;
    for (const size_t earlier : nodes[node].after) joined[earlier] = true;
  }
  return true;
}

void ReleaseStreams(const std::shared_ptr<Capture>& capture) {
  for (const auto& stream : std::exchange(capture->streams, {})) {
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  std::erase(state().captures, capture);
}

}  // namespace

CUresult Ruin(Capture& capture, CUresult result) {
  capture.ruined = true;
  return result;
}

CUresult AddNode(Stream& stream, Graph::Node node) {
  if (stream.capture->ruined) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  std::vector<Graph::Node>& nodes =
      state().graphs.Find(stream.capture->graph)->nodes;
  node.after = std::exchange(stream.frontier, {nodes.size()});
  nodes.push_back(std::move(node));
  return CUDA_SUCCESS;
}

CUresult WaitInCapture(const std::shared_ptr<Stream>& stream, CUevent handle,
                       const Event& event, unsigned int flags) {
  if (event.capture == nullptr) {
    if (flags == CU_EVENT_WAIT_EXTERNAL) {
      return AddNode(*stream, {.external_wait = handle});
    }
    const bool was_recorded = event.point.queue != nullptr;
    return was_recorded
               ? Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
               : CUDA_SUCCESS;
  }
  if (event.capture->ended()) return CUDA_ERROR_INVALID_VALUE;
  if (event.capture->ruined) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (stream->is_legacy) {
    return Ruin(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (stream->capture == nullptr) {
    stream->capture = event.capture;
    event.capture->streams.push_back(stream);
  } else if (stream->capture != event.capture) {
    Ruin(*event.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    return Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  for (const size_t node : event.frontier) {
    if (!absl::c_linear_search(stream->frontier, node)) {
      stream->frontier.push_back(node);
    }
  }
  return CUDA_SUCCESS;
}

// `capture` is a copy because its streams are about to drop theirs.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void AbandonCapture(std::shared_ptr<Capture> capture) {
  ReleaseStreams(capture);
  state().graphs.Remove(capture->graph);
}

CUresult CheckUnsafeCall() {
  const ThreadState& thread = ThisThread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_SUCCESS;
  return RuinAllThat(
      [&](const Capture& capture) {
        if (capture.thread == thread.id) {
          return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        }
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
               thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult CheckLegacyUse(const Stream& stream) {
  return RuinAllThat(
      [&](const Capture& capture) { return WouldJoin(stream, capture); },
      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult CheckWholeContextCall(int device) {
  return RuinAllThat(
      [&](const Capture& capture) {
        return absl::c_any_of(capture.streams, [&](const auto& stream) {
          return stream->device() == device;
        });
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult calls::ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, ThisThread().capture_mode);
  return CUDA_SUCCESS;
}

CUresult calls::StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  if (stream->is_legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = std::make_shared<Capture>(
      Capture{.id = state().scheduler.Now(),
              .mode = mode,
              .thread = ThisThread().id,
              .graph = state().graphs.Add(std::make_shared<Graph>()),
              .streams = {stream}});
  state().captures.push_back(stream->capture);
  return CUDA_SUCCESS;
}

CUresult calls::StreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  if (stream != capture->streams.front()) {
    return Ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  }
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture->thread != ThisThread().id) {
    return Ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  if (capture->ruined || !IsJoined(*capture)) {
    AbandonCapture(capture);
    return capture->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                           : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  ReleaseStreams(capture);
  *graph = capture->graph;
  return CUDA_SUCCESS;
}

CUresult calls::StreamGetCaptureInfo(CUstream handle,
                                     CUstreamCaptureStatus* status,
                                     cuuint64_t* id, CUgraph* graph,
                                     const CUgraphNode** dependencies,
                                     size_t* dependency_count) {
  if (dependencies != nullptr || dependency_count != nullptr) {
    return Misuse(CUDA_ERROR_NOT_SUPPORTED, "the fake has no node handles");
  }
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    if (WouldJoin(*stream, *capture)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  if (stream->capture == nullptr) {
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
  } else if (stream->capture->ruined) {
    *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  } else {
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id != nullptr) *id = stream->capture->id;
    if (graph != nullptr) *graph = stream->capture->graph;
  }
  return CUDA_SUCCESS;
}

CUresult calls::StreamIsCapturing(CUstream handle,
                                  CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr,
                              nullptr);
}

}  // namespace stowage::fake
