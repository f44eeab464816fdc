#ifndef STOWAGE_TESTS_SUPPORT_RECORDED_EVENT_H_
#define STOWAGE_TESTS_SUPPORT_RECORDED_EVENT_H_

#include <cuda.h>

#include "stowage/tests/support/test_driver.h"
#include "stowage/tests/support/test_stream.h"

namespace stowage::test {

// Owns an event, recorded on `stream` at construction.
class RecordedEvent {
 public:
  explicit RecordedEvent(StreamRef stream) {
    const OnDevice on_device(stream.device);
    EXPECT_CUDA(RawDriver().EventCreate(&event_, CU_EVENT_DISABLE_TIMING));
    EXPECT_CUDA(RawDriver().EventRecord(event_, stream.handle));
  }
  ~RecordedEvent() { EXPECT_CUDA(RawDriver().EventDestroy(event_)); }
  RecordedEvent(const RecordedEvent&) = delete;
  RecordedEvent& operator=(const RecordedEvent&) = delete;

  CUresult Query() const { return RawDriver().EventQuery(event_); }

  CUresult AwaitOn(StreamRef stream, unsigned int flags = 0) const {
    return RawDriver().StreamWaitEvent(stream.handle, event_, flags);
  }

 private:
  CUevent event_ = nullptr;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_RECORDED_EVENT_H_
