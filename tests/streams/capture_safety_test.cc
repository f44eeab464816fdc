// Nothing that the pool does ruins a capture.

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "absl/functional/function_ref.h"
#include "stowage/tests/streams/stream_scenario.h"

namespace stowage::test {
namespace {

constexpr uint64_t kLimit = 6 * kLarge;

// Frees, grows, takes other streams' memory, runs out, and trims.
void Strain(Client& client, MemoryPool& pool) {
  for (const uint64_t size : {kSmall, kLarge, 2 * kLarge}) {
    const auto buffer = client.Allocate(size);
    ASSERT_OK(buffer);
    client.Free(*buffer);
  }
  EXPECT_THAT(client.Allocate(kLimit), FailsWith(ErrorKind::kOutOfMemory));
  EXPECT_GT(pool.statistics().live_bytes, 0);
  EXPECT_OK(pool.Trim());
}

// Runs `disturb` in the middle of a capture in global mode, with frees in
// flight on the captured stream and on another.
void ExpectCaptureSurvives(const std::shared_ptr<CudaDevice>& device,
                           Interface interface, CUstream_flags flags,
                           absl::FunctionRef<void(Client& captured)> disturb) {
  ASSERT_OK(device->pool().SetLimit(kLimit));
  Client captured(device, interface, flags);
  Client busy(device, interface);
  const Buffer input = captured.NewFilled(kSmall);
  for (Client* client : {&captured, &busy}) {
    const Buffer buffer = client->NewFilled(kLarge);
    client->FallBehind();
    client->Verify(buffer);
    client->Free(buffer);
  }
  TestGraph graph(captured.stream());
  const Buffer result = captured.NewCopy(input);
  disturb(captured);
  captured.Verify(result);
  ASSERT_CUDA(graph.End());
  graph.Launch(captured.stream());
  captured.Free(result);
  captured.Free(input);
}

TEST_P(EitherInterface, ACaptureSurvivesStrainOnItsOwnStream) {
  for (const auto flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    ExpectCaptureSurvives(device_, interface(), flags,
                          [&](Client& captured) { Strain(captured, pool()); });
    ExpectAllMemoryToReturn();
  }
}

TEST_P(EitherInterface, ACaptureSurvivesStrainOnOtherStreamsAndThreads) {
  const TestStream stream;
  for (const auto flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    ExpectCaptureSurvives(device_, interface(), flags, [&](Client&) {
      for (CUstream handle :
           {stream.handle, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
        const auto strain = [&] {
          Client client(device_, interface(), handle);
          Strain(client, pool());
        };
        strain();
        std::thread(strain).join();
      }
    });
    ExpectAllMemoryToReturn();
  }
}

TEST_P(EitherInterface, ACaptureSurvivesTheWholeLifeOfAnotherPool) {
  ExpectCaptureSurvives(
      device_, interface(), CU_STREAM_NON_BLOCKING, [&](Client&) {
        ASSERT_OK_AND_ASSIGN(const auto other,
                             CudaDevice::Create(0, backing()));
        EXPECT_OK(other->pool().Preallocate(kLarge));
        Client(other, interface()).Scribble(kLarge);
      });
}

TEST_P(EitherInterface, APerThreadCaptureSurvivesStrainOnAnotherThread) {
  ASSERT_OK(pool().SetLimit(kLimit));
  Client captured(device_, interface(), CU_STREAM_PER_THREAD);
  const Buffer input = captured.NewFilled(kSmall);
  captured.Scribble(kLarge);
  TestGraph graph(captured.stream());
  captured.Verify(captured.NewCopy(input));
  std::thread([&] {
    Client client = NewClient();
    Strain(client, pool());
  }).join();
  ASSERT_CUDA(graph.End());
  graph.Launch(captured.stream());
}

TEST_P(EitherInterface, CapturesBeginAndEndWhileAnotherThreadTakesMemory) {
  Client captured = NewClient();
  std::atomic<bool> done = false;
  const std::jthread other([&] {
    while (!done) {
      Client client = NewClient();
      client.Scribble(kLarge / 8);
    }
  });
  for (int round = 0; round < 40; ++round) {
    captured.Scribble(kLarge / 8);
    const Buffer input = captured.NewFilled(kLarge / 8);
    TestGraph graph(captured.stream());
    const Buffer result = captured.NewCopy(input);
    captured.Free(input);
    captured.Verify(result);
    captured.Free(result);
    EXPECT_CUDA(graph.End());
    graph.Launch(captured.stream());
  }
  done = true;
}

TEST_P(Handles, BorrowingFromInsideACaptureFailsAndHarmsNothing) {
  Client captured = NewClient();
  Client outsider = NewClient();
  const Buffer buffer = captured.NewFilled(kSmall);
  TestGraph graph(captured.stream());
  captured.Verify(buffer);
  EXPECT_THAT(outsider.storage().Get(buffer.handle),
              FailsWith(ErrorKind::kCapturing));
  ASSERT_CUDA(graph.End());
  graph.Launch(captured.stream());
  outsider.Verify(buffer);
}

}  // namespace
}  // namespace stowage::test
