// Streams and graphs that belong to a test. Nothing here needs a current
// context or changes it, and a driver error fails the test.

#ifndef STOWAGE_TESTS_SUPPORT_TEST_STREAM_H_
#define STOWAGE_TESTS_SUPPORT_TEST_STREAM_H_

#include <cuda.h>

namespace stowage::test {

// Any stream, such as {CU_STREAM_PER_THREAD, 1}.
struct StreamRef {
  CUstream handle = nullptr;
  int device = 0;
};

void Synchronize(StreamRef stream);

// Whether the stream has work that has not finished.
bool IsBusy(StreamRef stream);

// Owns a stream. Destruction does not wait for its work.
class TestStream : public StreamRef {
 public:
  explicit TestStream(int device = 0,
                      unsigned int flags = CU_STREAM_NON_BLOCKING);
  ~TestStream();
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;
};

// Captures a stream from construction until End, then owns the graph and one
// executable of it.
class TestGraph {
 public:
  explicit TestGraph(StreamRef stream,
                     CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
  ~TestGraph();
  TestGraph(const TestGraph&) = delete;
  TestGraph& operator=(const TestGraph&) = delete;

  // Returns cuStreamEndCapture's result, which tells if the capture was ruined.
  [[nodiscard]] CUresult End();

  void Launch(StreamRef stream) const;

  // Destroy one of the two early.
  void DestroyGraph();
  void DestroyExecutable();

 private:
  const StreamRef stream_;
  bool capturing_ = true;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_TEST_STREAM_H_
