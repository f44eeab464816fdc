// What a job's past streams, threads, storages and graphs leave behind.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>

#include "stowage/tests/streams/stream_scenario.h"

namespace stowage::test {
namespace {

// Only the fake can be made to report a graph's end by a given time.

TEST_P(Handles, ALongLivedBufferKeepsFewEventsOfItsPastBorrowers) {
  STOWAGE_REQUIRE_FAKE();
  Client owner = NewClient();
  const Buffer weights = owner.NewFilled(kSmall);
  for (const bool in_capture : {false, true}) {
    const int64_t events = CurrentUsage().events;
    for (int request = 0; request < 100; ++request) {
      Client borrower = NewClient();
      std::optional<TestGraph> graph;
      if (in_capture) graph.emplace(borrower.stream());
      borrower.Verify(weights);
      if (in_capture) {
        ASSERT_CUDA(graph->End());
      }
      fake::FinishAllWork();
    }
    EXPECT_LE(CurrentUsage().events - events, 50) << in_capture;
  }
}

TEST_P(Handles, PastGraphsGoEvenIfNoAllocationMisses) {
  STOWAGE_REQUIRE_FAKE();
  Client owner = NewClient();
  Client borrower = NewClient();
  const Buffer weights = owner.NewFilled(kSmall);
  const int64_t events = CurrentUsage().events;
  for (int round = 0; round < 200; ++round) {
    owner.Verify(weights);
    TestGraph graph(borrower.stream());
    borrower.Verify(weights);
    ASSERT_CUDA(graph.End());
    fake::FinishAllWork();
  }
  EXPECT_LE(CurrentUsage().events - events, 50);
}

TEST_P(Handles, ABorrowerThatEndedInACaptureCostsOneWaitForTheDevice) {
  std::array<Client, 2> users = {NewClient(), NewClient()};
  const Buffer weights = users[0].NewFilled(kSmall);
  const TestStream stream;
  TestGraph graph(stream);
  Client(device_, interface(), stream.handle).Verify(weights);
  ASSERT_CUDA(graph.End());
  users[1].Verify(weights);
  const int64_t waits = HostWaitCount();
  for (Client& user : users) user.Verify(weights);
  EXPECT_EQ(HostWaitCount(), waits);
}

TEST_P(Handles, AnOwnerWhoseThreadHasExitedCostsOneWaitForTheDevice) {
  std::optional<Client> loader;
  Buffer weights;
  std::thread([&] {
    loader.emplace(device_, interface(), CU_STREAM_PER_THREAD);
    loader->FallBehind();
    weights = loader->NewFilled(kSmall);
  }).join();
  std::array<Client, 2> users = {NewClient(), NewClient()};
  const int64_t waits = HostWaitCount();
  for (int round = 0; round < 4; ++round) users[round % 2].Verify(weights);
  EXPECT_EQ(HostWaitCount() - waits, 1);
}

TEST_P(Handles, StoragesOfExitedThreadsLeaveNothingThatTheyHadFlushed) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const int64_t waits = HostWaitCount();
  for (int i = 0; i < 10; ++i) {
    std::optional<Client> client;
    std::thread([&] {
      client.emplace(device_, interface(), CU_STREAM_PER_THREAD);
      client->Free(client->NewFilled(kLarge));
    }).join();
    client.reset();
    SynchronizeDevices();
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 2 * kLarge);
  EXPECT_EQ(HostWaitCount(), waits);
}

TEST_P(Pointers, WhatDestroyedStreamsStrandIsBounded) {
  Client consumer = NewClient();
  const int64_t waits = HostWaitCount();
  for (int request = 0; request < 100; ++request) {
    consumer.Free(NewClient().NewFilled(kLarge));
    Synchronize(consumer.stream());
  }
  // On a GPU a destroyed stream's handle may not come back, and its last
  // buffer then waits in its lane.
  if (!OnRealGpu()) {
    EXPECT_LE(pool().statistics().peak_held_bytes, 20 * kLarge);
  }
  EXPECT_LE(HostWaitCount() - waits, 10);
}

TEST_P(Pointers, GraphResultsThatAnotherStreamFreesAreBounded) {
  STOWAGE_REQUIRE_FAKE();
  Client capturer = NewClient();
  Client runner = NewClient();
  for (int round = 0; round < 100; ++round) {
    {
      TestGraph graph(capturer.stream());
      const Buffer result = capturer.NewFilled(kLarge);
      ASSERT_CUDA(graph.End());
      graph.Launch(runner.stream());
      runner.Free(result);
    }
    fake::FinishAllWork();
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 20 * kLarge);
}

TEST_P(Pointers, PlacedBuffersOfDestroyedStreamsAreBounded) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const TestStream consumer;
  for (int request = 0; request < 50; ++request) {
    ASSERT_OK_AND_ASSIGN(
        const CUdeviceptr pointer,
        device_->Malloc(kLarge, TestStream().handle, {.shareable = true}));
    ASSERT_OK(device_->Free(pointer, consumer.handle));
    SynchronizeDevices();
    ASSERT_LE(pool().statistics().held_bytes, 24 * kLarge);
  }
}

TEST_P(Pointers, PlacedBuffersThatAnotherStreamFreesDoNotPileUp) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const TestStream producer;
  const TestStream consumer;
  for (int i = 0; i < 10; ++i) {
    ASSERT_OK_AND_ASSIGN(
        const CUdeviceptr pointer,
        device_->Malloc(kLarge, producer.handle, {.shareable = true}));
    ASSERT_OK(device_->Free(pointer, consumer.handle));
    SynchronizeDevices();
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 4 * kLarge);
}

TEST_P(Pointers, AGraphsResultOutlivesItsBusyStream) {
  Client bystander = NewClient();
  Buffer result;
  {
    Client client = NewClient();
    client.Scribble(kSmall);
    TestGraph graph(client.stream());
    result = client.NewFilled(kLarge);
    ASSERT_CUDA(graph.End());
    graph.Launch(client.stream());
    Synchronize(client.stream());
    graph.DestroyExecutable();
    graph.DestroyGraph();
    SynchronizeDevices();
    client.FallBehind();
    client.Verify(result);
  }
  Client successor = NewClient();
  successor.Free(result);
  Synchronize(successor.stream());
  bystander.Scribble(kLarge);
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AGraphGroupEndsWithItsStreamOrThread) {
  for (const bool per_thread : {false, true}) {
    const auto group = CudaDevice::NewGraphGroup();
    std::array<std::optional<TestGraph>, 2> graphs;
    const uint64_t before = HeldAfterTrim();
    for (std::optional<TestGraph>& graph : graphs) {
      std::thread([&] {
        Client client = per_thread
                            ? Client(device_, interface(), CU_STREAM_PER_THREAD)
                            : NewClient();
        client.Scribble(kSmall);
        if (&graph == graphs.data()) {
          ASSERT_OK(device_->SetGraphGroup(client.stream().handle, group));
        }
        graph.emplace(client.stream());
        client.Free(client.NewFilled(kLarge));
        ASSERT_CUDA(graph->End());
      }).join();
    }
    EXPECT_GE(HeldAfterTrim(), before + 2 * kLarge) << per_thread;
    for (std::optional<TestGraph>& graph : graphs) graph.reset();
    SynchronizeDevices();
    ExpectAllMemoryToReturn();
  }
}

}  // namespace
}  // namespace stowage::test
