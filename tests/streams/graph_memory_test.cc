// What memory a graph owns, and for how long.

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "stowage/tests/streams/stream_scenario.h"
#include "stowage/tests/support/recorded_event.h"

namespace stowage::test {
namespace {

// Copies `input` through `steps` temporaries, each freed as soon as it may be.
Buffer Relay(Client& client, const Buffer& input, int steps) {
  Buffer latest = client.NewCopy(input);
  for (int step = 0; step < steps; ++step) {
    const Buffer next = client.NewCopy(latest);
    client.Free(latest);
    latest = next;
  }
  return latest;
}

// Replays the graph among new buffers on its own stream and on another, which
// must not share a byte with it.
void ReplayAmongCanaries(const TestGraph& graph, Client& own, Client other,
                         uint64_t size) {
  for (Client* client : {&own, &other}) {
    std::array<Buffer, 4> canaries;
    for (Buffer& canary : canaries) canary = client->NewFilled(size);
    Synchronize(client->stream());
    graph.Launch(own.stream());
    Synchronize(own.stream());
    for (const Buffer& canary : canaries) {
      client->Verify(canary);
      client->Free(canary);
    }
  }
}

TEST_P(EitherInterface, AGraphsTemporariesAndLaterBuffersLeaveEachOtherAlone) {
  const TestStream stream;
  for (CUstream handle : {stream.handle, CU_STREAM_PER_THREAD}) {
    Client client(device_, interface(), handle);
    for (const uint64_t size : {kSmall, kLarge}) {
      // The capture's first allocation can then be served with no slow path.
      client.Scribble(size);
      Buffer input = client.NewFilled(size);
      TestGraph graph(client.stream());
      Buffer result = Relay(client, input, 4);
      ASSERT_CUDA(graph.End());
      for (int replay = 0; replay < 2; ++replay) {
        client.Refill(input);
        result.seed = input.seed;
        ReplayAmongCanaries(graph, client, NewClient(), size);
        client.Verify(result);
        HeldAfterTrim();
      }
      client.Free(result);
      ReplayAmongCanaries(graph, client, NewClient(), size);
      client.Free(input);
    }
  }
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface,
       AnEarlierBufferUsedAndFreedInACaptureStaysWithTheGraph) {
  Client client = NewClient();
  for (const uint64_t size : {kSmall, kLarge}) {
    const Buffer earlier = client.NewFilled(size);
    TestGraph graph(client.stream());
    client.Verify(earlier);
    client.Free(earlier);
    client.Free(client.NewFilled(size));
    ASSERT_CUDA(graph.End());
    HeldAfterTrim();
    ReplayAmongCanaries(graph, client, NewClient(), size);
  }
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AnEarlierBufferUsedInACaptureMayBeFreedAfterIt) {
  Client client = NewClient();
  for (const uint64_t size : {kSmall, kLarge}) {
    const Buffer earlier = client.NewFilled(size);
    TestGraph graph(client.stream());
    client.Announce(earlier);
    client.Verify(earlier);
    ASSERT_CUDA(graph.End());
    client.Free(earlier);
    HeldAfterTrim();
    ReplayAmongCanaries(graph, client, NewClient(), size);
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Handles, ARawPointersBufferThatIsFreedInACaptureStaysWithTheGraph) {
  Client client = NewClient();
  Client sibling = NewClient();
  for (Client* freer : {&client, &sibling}) {
    const Buffer earlier = client.NewFilled(kLarge);
    ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                         client.storage().Get(earlier.handle));
    TestGraph graph(client.stream());
    VerifyPattern(client.stream(), resource.pointer, kLarge, earlier.seed);
    freer->Free(earlier);
    ASSERT_CUDA(graph.End());
    ASSERT_OK(client.storage().Flush());
    ReplayAmongCanaries(graph, client, NewClient(), kLarge);
  }
}

TEST_P(Handles, AGraphOutlivesTheStorageThatItWasCapturedOn) {
  const TestStream stream;
  std::optional<Client> client(std::in_place, device_, interface(),
                               stream.handle);
  const Buffer input = client->NewFilled(kLarge);
  TestGraph graph(stream);
  client->Verify(Relay(*client, input, 2));
  ASSERT_CUDA(graph.End());
  client.emplace(device_, interface(), stream.handle);
  ReplayAmongCanaries(graph, *client, NewClient(), kLarge);
}

TEST_P(EitherInterface, TemporariesAreReusedInsideACapture) {
  Client client = NewClient();
  const Buffer input = client.NewFilled(kLarge);
  TestGraph graph(client.stream());
  client.Verify(Relay(client, input, 20));
  ASSERT_CUDA(graph.End());
  graph.Launch(client.stream());
  // The input, two temporaries, and one made before the capture was seen.
  EXPECT_LE(pool().statistics().held_bytes, 4 * kLarge + kLarge / 2);
}

TEST_P(EitherInterface, ForkedStreamsOfACaptureShareBuffersButNotTemporaries) {
  Client origin = NewClient();
  Client fork = NewClient();
  Buffer input = origin.NewFilled(kLarge);
  TestGraph graph(origin.stream());
  const Buffer shared = origin.NewCopy(input);
  ASSERT_CUDA(RecordedEvent(origin.stream()).AwaitOn(fork.stream()));
  fork.FallBehind();
  fork.Announce(shared);
  Buffer result = Relay(fork, shared, 2);
  origin.Free(shared);
  for (int i = 0; i < 3; ++i) origin.Free(origin.NewFilled(kLarge));
  // A handle brings its own dependency, which joins the fork here.
  if (interface() == Interface::kPointers) {
    ASSERT_CUDA(RecordedEvent(fork.stream()).AwaitOn(origin.stream()));
  }
  origin.Announce(result);
  Buffer copy = origin.NewCopy(result);
  ASSERT_CUDA(graph.End());
  for (int replay = 0; replay < 2; ++replay) {
    origin.Refill(input);
    result.seed = copy.seed = input.seed;
    ReplayAmongCanaries(graph, origin, NewClient(), kLarge);
    origin.Verify(copy);
    fork.Verify(result);
    Synchronize(fork.stream());
  }
}

TEST_P(Handles, ACapturedBorrowWaitsForAnOwnerOutsideTheCapture) {
  Client owner = NewClient();
  Client captured = NewClient();
  Buffer buffer = owner.NewFilled(kLarge);
  owner.FallBehind();
  owner.Refill(buffer);
  TestGraph graph(captured.stream());
  captured.Verify(buffer);
  ASSERT_CUDA(graph.End());
  graph.Launch(captured.stream());
  Synchronize(captured.stream());
  owner.Free(buffer);
  owner.Scribble(kLarge);
  ReplayAmongCanaries(graph, captured, NewClient(), kLarge);
}

TEST_P(EitherInterface, GraphsShareMemoryOnlyInAGroup) {
  constexpr int kGraphs = 6;
  Client client = NewClient();
  const Buffer input = client.NewFilled(kLarge);
  std::deque<TestGraph> graphs;
  const auto held_by_more_graphs = [&] {
    const uint64_t before = HeldAfterTrim();
    for (int i = 0; i < kGraphs; ++i) {
      TestGraph& graph = graphs.emplace_back(client.stream());
      const Buffer result = Relay(client, input, 2);
      client.Verify(result);
      client.Free(result);
      EXPECT_CUDA(graph.End());
    }
    return HeldAfterTrim() - before;
  };
  CUstream stream = client.stream().handle;
  ASSERT_OK(device_->SetGraphGroup(stream, CudaDevice::NewGraphGroup()));
  EXPECT_LE(held_by_more_graphs(), 3 * kLarge);
  ASSERT_OK(device_->SetGraphGroup(stream, nullptr));
  EXPECT_GE(held_by_more_graphs(), kLarge * 2 * kGraphs);

  // The group's memory stays for as long as any of its graphs.
  graphs.pop_front();
  HeldAfterTrim();
  for (const TestGraph& graph : graphs) {
    ReplayAmongCanaries(graph, client, NewClient(), kLarge);
  }
  graphs.clear();
  client.Free(input);
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AGraphsMemoryReturnsOnlyWithItsExecutableAndLaunches) {
  Client client = NewClient();
  Client other = NewClient();
  const TestStream launcher;
  TestGraph graph(client.stream());
  const Buffer temporary = client.NewFilled(kLarge);
  client.FallBehind();
  client.Verify(temporary);
  client.Free(temporary);
  ASSERT_CUDA(graph.End());

  graph.DestroyGraph();
  if (!OnRealGpu()) fake::FinishCallbacks();
  EXPECT_GE(HeldAfterTrim(), kLarge);
  graph.Launch(launcher);
  graph.DestroyExecutable();
  if (!OnRealGpu()) fake::LetTimePass(200);
  if (!OnRealGpu()) fake::FinishCallbacks();
  other.Scribble(kLarge);
  client.Scribble(kLarge);
  Synchronize(launcher);
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AGraphThatEndsDuringTheLastWaitMakesRoom) {
  STOWAGE_REQUIRE_FAKE();
  ASSERT_OK(pool().SetLimit(kLarge + kLarge / 2));
  Client client = NewClient();
  std::optional<TestGraph> graph(client.stream());
  client.Free(client.NewFilled(kLarge));
  ASSERT_CUDA(graph->End());
  BeforeNextCall(DriverCall::kMemFreeHost, [&] {
    graph.reset();
    fake::FinishCallbacks();
  });
  EXPECT_OK(client.Allocate(kLarge));
}

TEST_P(EitherInterface, AResultOutlivesItsGraph) {
  Client client = NewClient();
  Buffer result;
  {
    TestGraph graph(client.stream());
    client.Free(client.NewFilled(kSmall));
    result = client.NewFilled(kLarge);
    ASSERT_CUDA(graph.End());
    graph.Launch(client.stream());
  }
  ExpectNoFaults();
  HeldAfterTrim();
  client.Scribble(kLarge);
  client.FallBehind();
  client.Verify(result);
  client.Free(result);
  NewClient().Scribble(kLarge);
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AFailedCapturesMemoryReturns) {
  Client client = NewClient();
  const Buffer earlier = client.NewFilled(kLarge);
  TestGraph graph(client.stream());
  const Buffer result = Relay(client, earlier, 2);
  EXPECT_NE(RawDriver().StreamQuery(client.stream().handle), CUDA_SUCCESS);
  client.Free(result);
  client.Free(earlier);
  EXPECT_EQ(graph.End(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  ExpectAllMemoryToReturn();
  client.Verify(client.NewFilled(kLarge));
}

TEST_P(EitherInterface, CapturingOverAndOverFitsInWhatOneGraphNeeds) {
  // On a GPU, the report of a graph's end may come at any time.
  STOWAGE_REQUIRE_FAKE();
  ASSERT_OK(pool().SetLimit(4 * kLarge));
  Client client = NewClient();
  const Buffer input = client.NewFilled(kLarge);
  for (int round = 0; round < 20; ++round) {
    {
      TestGraph graph(client.stream());
      const Buffer result = Relay(client, input, 1);
      client.Verify(result);
      client.Free(result);
      ASSERT_CUDA(graph.End());
      graph.Launch(client.stream());
    }
    fake::FinishAllWork();
  }
}

}  // namespace
}  // namespace stowage::test
