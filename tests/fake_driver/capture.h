// Stream capture in the fake driver, and the rules by which a call ruins one.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_CAPTURE_H_
#define STOWAGE_TESTS_FAKE_DRIVER_CAPTURE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {

struct Capture {
  uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uint64_t thread = 0;
  CUgraph graph = nullptr;
  bool ruined = false;
  // The origin comes first. Empty once the capture has ended.
  std::vector<std::shared_ptr<Stream>> streams;

  bool ended() const { return streams.empty(); }
};

// Marks `capture` as invalidated and returns `result`.
CUresult Ruin(Capture& capture, CUresult result);

// Appends `node` to what a capturing stream has captured.
CUresult AddNode(Stream& stream, Graph::Node node);

// cuStreamWaitEvent, when the stream or the event is part of a capture.
CUresult WaitInCapture(const std::shared_ptr<Stream>& stream, CUevent handle,
                       const Event& event, unsigned int flags);

// Ends a capture and destroys its graph.
void AbandonCapture(std::shared_ptr<Capture> capture);

// Each of these ruins the captures that object to a call, and then fails.

// For calls that are "potentially unsafe": allowed or not by the modes of the
// captures under way and of the calling thread.
CUresult CheckUnsafeCall();
// For work on a stream that may be the legacy one, which would join any
// blocking stream that is capturing.
CUresult CheckLegacyUse(const Stream& stream);
// For calls that concern every stream of a device, whatever the modes.
CUresult CheckWholeContextCall(int device);

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_CAPTURE_H_
