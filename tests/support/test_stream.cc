#include "stowage/tests/support/test_stream.h"

#include <utility>

#include "stowage/cuda_backend/context.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::test {

void Synchronize(StreamRef stream) {
  const OnDevice on_device(stream.device);
  const RelaxedCaptureMode relaxed(RawDriver());
  EXPECT_CUDA(RawDriver().StreamSynchronize(stream.handle));
}

bool IsBusy(StreamRef stream) {
  const OnDevice on_device(stream.device);
  const RelaxedCaptureMode relaxed(RawDriver());
  const CUresult result = RawDriver().StreamQuery(stream.handle);
  if (result == CUDA_ERROR_NOT_READY) return true;
  EXPECT_CUDA(result);
  return false;
}

TestStream::TestStream(int device, unsigned int flags)
    : StreamRef{.device = device} {
  const OnDevice on_device(device);
  EXPECT_CUDA(RawDriver().StreamCreate(&handle, flags));
}

// Unchecked, since it fails after a sticky error and while the process exits.
TestStream::~TestStream() { RawDriver().StreamDestroy(handle); }

TestGraph::TestGraph(StreamRef stream, CUstreamCaptureMode mode)
    : stream_(stream) {
  const OnDevice on_device(stream.device);
  EXPECT_CUDA(RawDriver().StreamBeginCapture(stream.handle, mode));
}

TestGraph::~TestGraph() {
  if (capturing_) static_cast<void>(End());
  DestroyExecutable();
  DestroyGraph();
}

CUresult TestGraph::End() {
  const OnDevice on_device(stream_.device);
  capturing_ = false;
  CUgraph graph = nullptr;
  const CUresult result = RawDriver().StreamEndCapture(stream_.handle, &graph);
  if (result == CUDA_SUCCESS) {
    graph_ = graph;
    EXPECT_CUDA(RawDriver().GraphInstantiateWithFlags(&executable_, graph_, 0));
  }
  return result;
}

void TestGraph::Launch(StreamRef stream) const {
  ASSERT_NE(executable_, nullptr);
  const OnDevice on_device(stream.device);
  EXPECT_CUDA(RawDriver().GraphLaunch(executable_, stream.handle));
}

void TestGraph::DestroyGraph() {
  if (graph_ == nullptr) return;
  EXPECT_CUDA(RawDriver().GraphDestroy(std::exchange(graph_, nullptr)));
}

void TestGraph::DestroyExecutable() {
  if (executable_ == nullptr) return;
  EXPECT_CUDA(
      RawDriver().GraphExecDestroy(std::exchange(executable_, nullptr)));
}

}  // namespace stowage::test
