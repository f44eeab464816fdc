// What the library assumes of stream capture and graphs. Run on a GPU, these
// keep the fake honest.

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "stowage/cuda_backend/context.h"
#include "stowage/tests/support/cuda_test.h"
#include "stowage/tests/support/recorded_event.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 4 * kKiB;
constexpr auto kLag = std::chrono::milliseconds(20);

using CaptureFacts = CudaTest;
using Call = std::function<void(StreamRef capturing)>;

bool Ruins(const Call& call,
           CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
  const TestStream stream;
  const OnDevice on_device(0);
  TestGraph graph(stream, mode);
  Lag(stream, {});
  call(stream);
  return graph.End() != CUDA_SUCCESS;
}

Call Relaxed(const Call& call) {
  return [=](StreamRef capturing) {
    const RelaxedCaptureMode relaxed(RawDriver());
    call(capturing);
  };
}

Call OnAnotherThread(const Call& call) {
  return [=](StreamRef capturing) {
    std::thread([&] {
      const OnDevice on_device(0);
      call(capturing);
    }).join();
  };
}

void ExpectUnsafeUnlessRelaxed(const Call& call) {
  EXPECT_TRUE(Ruins(call));
  EXPECT_TRUE(Ruins(OnAnotherThread(call)));
  EXPECT_TRUE(Ruins(call, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_FALSE(
      Ruins(OnAnotherThread(call), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_FALSE(Ruins(call, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_FALSE(Ruins(Relaxed(call)));
  EXPECT_FALSE(Ruins(OnAnotherThread(Relaxed(call))));
}

// Ties an object to the graph that `stream` is capturing. The future is ready
// once the driver has destroyed the object, and names the thread that did.
std::future<std::thread::id> AttachUserObject(StreamRef stream) {
  using Promise = std::promise<std::thread::id>;
  const OnDevice on_device(stream.device);
  auto promise = std::make_unique<Promise>();
  std::future<std::thread::id> destroyed = promise->get_future();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  EXPECT_CUDA(RawDriver().StreamGetCaptureInfo(stream.handle, &status, nullptr,
                                               &graph, nullptr, nullptr));
  CUuserObject object = nullptr;
  EXPECT_CUDA(RawDriver().UserObjectCreate(
      &object, promise.release(),
      [](void* data) {
        const std::unique_ptr<Promise> owned(static_cast<Promise*>(data));
        owned->set_value(std::this_thread::get_id());
      },
      1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  EXPECT_CUDA(RawDriver().GraphRetainUserObject(graph, object, 1,
                                                CU_GRAPH_USER_OBJECT_MOVE));
  return destroyed;
}

bool IsReady(const std::future<std::thread::id>& future,
             std::chrono::seconds patience = {}) {
  if (!OnRealGpu()) fake::FinishCallbacks();
  return future.wait_for(patience) == std::future_status::ready;
}

TEST_F(CaptureFacts, QueryingAnyEventIsUnsafe) {
  const TestStream other;
  const RecordedEvent event(other);
  ExpectUnsafeUnlessRelaxed([&](StreamRef) { event.Query(); });
}

TEST_F(CaptureFacts, PlainAllocationIsUnsafe) {
  ExpectUnsafeUnlessRelaxed([](StreamRef) {
    CUdeviceptr address = 0;
    if (RawDriver().MemAlloc(&address, kSize) == CUDA_SUCCESS) {
      EXPECT_CUDA(RawDriver().MemFree(address));
    }
  });
}

TEST_F(CaptureFacts, PinnedAllocationIsUnsafe) {
  ExpectUnsafeUnlessRelaxed([](StreamRef) {
    void* pinned = nullptr;
    if (RawDriver().MemHostAlloc(&pinned, kSize, 0) == CUDA_SUCCESS) {
      EXPECT_CUDA(RawDriver().MemFreeHost(pinned));
    }
  });
}

TEST_F(CaptureFacts, WaitingForAnotherStreamIsHarmlessWhenRelaxed) {
  const TestStream other;
  const Call wait = [&](StreamRef) {
    RawDriver().StreamSynchronize(other.handle);
  };
  EXPECT_TRUE(Ruins(wait));
  EXPECT_FALSE(Ruins(Relaxed(wait)));
}

// Frees pinned memory in mid-capture, with work queued on a destroyed stream.
void ExpectPinnedFreeToDrain(StreamRef capturing, bool on_another_thread) {
  std::optional<TestStream> doomed(std::in_place);
  Lag(*doomed, kLag);
  const RecordedEvent work(*doomed);
  doomed.reset();
  const Call drain = Relaxed([&](StreamRef) {
    void* pinned = nullptr;
    ASSERT_CUDA(RawDriver().MemHostAlloc(&pinned, 1, 0));
    EXPECT_CUDA(RawDriver().MemFreeHost(pinned));
    EXPECT_CUDA(work.Query());
  });
  const OnDevice on_device(0);
  TestGraph graph(capturing);
  Lag(capturing, {});
  (on_another_thread ? OnAnotherThread(drain) : drain)(capturing);
  EXPECT_CUDA(graph.End());
}

TEST_F(CaptureFacts, FreeingPinnedMemoryWaitsForDeadStreamsAndSparesCaptures) {
  for (const auto flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    const TestStream stream(0, flags);
    ExpectPinnedFreeToDrain(stream, false);
    ExpectPinnedFreeToDrain(stream, true);
  }
}

TEST_F(CaptureFacts, TheLegacyStreamTellsOfAnotherThreadsPerThreadCapture) {
  const StreamRef per_thread = {CU_STREAM_PER_THREAD};
  TestGraph graph(per_thread);
  OnAnotherThread([](StreamRef) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    EXPECT_EQ(RawDriver().StreamIsCapturing(CU_STREAM_LEGACY, &status),
              CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  })(per_thread);
  EXPECT_CUDA(graph.End());
}

TEST_F(CaptureFacts, WaitingForTheContextRuinsACaptureEvenWhenRelaxed) {
  EXPECT_TRUE(Ruins(Relaxed([](StreamRef) { RawDriver().CtxSynchronize(); })));
}

TEST_F(CaptureFacts, OnlyTheCapturingStreamMayNotBeAskedForItsId) {
  const TestStream other;
  unsigned long long id = 0;  // NOLINT(google-runtime-int)
  EXPECT_TRUE(Ruins(
      [&](StreamRef stream) { RawDriver().StreamGetId(stream.handle, &id); }));
  EXPECT_FALSE(Ruins([&](StreamRef) {
    EXPECT_CUDA(RawDriver().StreamGetId(other.handle, &id));
    const RecordedEvent event(other);
  }));
}

TEST_F(CaptureFacts, AnOutsideEventCanBeAwaitedOnlyAsExternal) {
  const TestStream stream;
  const TestStream other;
  const RawBuffer buffer(kSize);
  Lag(other, kLag);
  FillPattern(other, buffer.address(), kSize, 1);
  const RecordedEvent filled(other);
  EXPECT_TRUE(Ruins([&](StreamRef capturing) { filled.AwaitOn(capturing); }));

  TestGraph graph(stream);
  EXPECT_CUDA(filled.AwaitOn(stream, CU_EVENT_WAIT_EXTERNAL));
  VerifyPattern(stream, buffer.address(), kSize, 1);
  ASSERT_CUDA(graph.End());
  graph.Launch(stream);
  Synchronize(stream);
  EXPECT_EQ(TakeWrongBytes(), 0);
}

TEST_F(CaptureFacts, TheLegacyStreamIsOffLimitsWhileABlockingStreamCaptures) {
  const TestStream blocking(0, CU_STREAM_DEFAULT);
  const OnDevice on_device(0);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  TestGraph graph(blocking);
  EXPECT_EQ(RawDriver().StreamIsCapturing(nullptr, &status),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_CUDA(graph.End());
  EXPECT_FALSE(Ruins([&](StreamRef) {
    EXPECT_CUDA(RawDriver().StreamIsCapturing(nullptr, &status));
  }));
}

TEST_F(CaptureFacts, CapturedWorkOfForkedStreamsRunsAtEachLaunchOnly) {
  const TestStream origin;
  const TestStream branch;
  const RawBuffer buffer(2 * kSize);
  const CUdeviceptr copy = buffer.address() + kSize;
  FillPattern(origin, copy, kSize, 2);

  TestGraph graph(origin);
  FillPattern(origin, buffer.address(), kSize, 1);
  const RecordedEvent fork(origin);
  ASSERT_CUDA(fork.AwaitOn(branch));
  CopyBytes(branch, copy, buffer.address(), kSize);
  const RecordedEvent join(branch);
  ASSERT_CUDA(join.AwaitOn(origin));
  ASSERT_CUDA(graph.End());

  for (int launch = 0; launch < 2; ++launch) {
    EXPECT_EQ(CountWrongBytes(origin, copy, kSize, 2), 0);
    graph.Launch(origin);
    EXPECT_EQ(CountWrongBytes(origin, copy, kSize, 1), 0);
    FillPattern(origin, copy, kSize, 2);
  }
}

TEST_F(CaptureFacts, AForkThatIsNotJoinedFailsTheCapture) {
  const TestStream origin;
  const TestStream branch;
  TestGraph graph(origin);
  const RecordedEvent fork(origin);
  ASSERT_CUDA(fork.AwaitOn(branch));
  Lag(branch, {});
  EXPECT_EQ(graph.End(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(CaptureFacts, AUserObjectOutlivesItsGraphExecutableAndLaunches) {
  const TestStream stream;
  TestGraph graph(stream);
  Lag(stream, {});
  std::future<std::thread::id> destroyed = AttachUserObject(stream);
  ASSERT_CUDA(graph.End());
  graph.DestroyGraph();
  EXPECT_FALSE(IsReady(destroyed));

  Gate gate(stream);
  graph.Launch(stream);
  graph.DestroyExecutable();
  EXPECT_FALSE(IsReady(destroyed));
  gate.Open();
  SynchronizeDevices();
  ASSERT_TRUE(IsReady(destroyed, std::chrono::seconds(5)));
  EXPECT_NE(destroyed.get(), std::this_thread::get_id());
}

TEST_F(CaptureFacts, AUserObjectDiesWithARuinedCapture) {
  std::future<std::thread::id> destroyed;
  EXPECT_TRUE(Ruins([&](StreamRef stream) {
    destroyed = AttachUserObject(stream);
    RawDriver().StreamQuery(stream.handle);
  }));
  EXPECT_TRUE(IsReady(destroyed, std::chrono::seconds(5)));
}

}  // namespace
}  // namespace stowage::test
