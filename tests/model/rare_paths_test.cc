// Fences, waits and holds that the model's programs cannot reach, or not in a
// short run. Each test fails if one of them is taken out of the library.

#include <algorithm>
#include <chrono>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/streams/stream_scenario.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_kernels.h"

namespace stowage::test {
namespace {

// The stream's later work runs only once the host waits for it.
void Stall(const Client& client) {
  fake::SetStalled(client.stream().handle, true);
}

absl::Status TrimWithoutADrain(MemoryPool& pool) {
  FailNthCall(1, CUDA_ERROR_UNKNOWN, DriverCall::kMemHostAlloc);
  return pool.Trim();
}

TEST_P(EitherInterface, AFailedDrainReleasesNothing) {
  Client client = NewClient();
  Stall(client);
  const Buffer buffer = client.NewFilled(kLarge);
  client.Verify(buffer);
  client.Free(buffer);

  EXPECT_THAT(TrimWithoutADrain(pool()), FailsWith(ErrorKind::kDriver));
  pool().statistics();
  Client other = NewClient();
  const Buffer later = other.NewFilled(kLarge);
  Synchronize(other.stream());
  Synchronize(client.stream());
  other.Verify(later);
  other.Free(later);
}

TEST_P(Handles, AFailedDrainDoesNotEndABorrowFromADestroyedStorage) {
  std::optional<Client> owner(std::in_place, device_, interface());
  Client borrower = NewClient();
  const Buffer buffer = owner->NewFilled(kLarge);
  Stall(borrower);
  borrower.Verify(buffer);
  Synchronize(owner->stream());
  owner.reset();
  fake::LetTimePass(1000);

  EXPECT_THAT(TrimWithoutADrain(pool()), FailsWith(ErrorKind::kDriver));
  NewClient().Scribble(kLarge);
}

TEST_P(Handles, ADrainCoversABorrowerOnThePeerDevice) {
  ASSERT_OK_AND_ASSIGN(const auto peer, CudaDevice::Create(1, backing()));
  Client owner = NewClient();
  Client borrower(peer, interface());
  const Buffer buffer = owner.NewFilled(kLarge);
  Stall(borrower);
  borrower.Verify(buffer);
  owner.Free(buffer);
  EXPECT_EQ(HeldAfterTrim(), 0);
}

TEST_P(Pointers, ADrainCoversAStreamOfAnotherDevice) {
  const TestStream remote(1);
  fake::SetStalled(remote.handle, true);
  Lag(remote, std::chrono::microseconds(1));
  ASSERT_OK_AND_ASSIGN(const auto pointer,
                       device_->Malloc(kSmall, remote.handle));
  ASSERT_OK(device_->Free(pointer, remote.handle));
  EXPECT_EQ(HeldAfterTrim(), 0);
  EXPECT_FALSE(IsBusy(remote));
}

// An event on the legacy stream would make the blocking streams wait.
TEST_P(Handles, TheLegacyStreamIsLeftAloneWhileTheCardHasRoom) {
  Client legacy(device_, interface(), CU_STREAM_LEGACY);
  legacy.Free(legacy.NewFilled(kLarge));
  const int64_t records = CallCount(DriverCall::kEventRecord);
  Client other = NewClient();
  other.NewFilled(2 * kLarge);
  EXPECT_EQ(CallCount(DriverCall::kEventRecord), records);
}

// The legacy stream is only known to run behind the streams of living threads.
TEST_P(Handles, ABorrowFromAThreadThatHasExitedWaitsOnTheHost) {
  std::optional<Client> owner;
  Buffer buffer;
  std::thread([&] {
    owner.emplace(device_, interface(), CU_STREAM_PER_THREAD);
    buffer = owner->NewFilled(kSmall);
  }).join();
  const int64_t waits = HostWaitCount();
  NewClient().Verify(buffer);
  EXPECT_GT(HostWaitCount(), waits);
}

TEST_P(Handles, ACaptureThatBeginsAsAFenceIsRecordedIsNotRuined) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  Client client = NewClient();
  client.Free(client.NewFilled(kLarge));
  std::optional<TestGraph> graph;
  BeforeNextCall(DriverCall::kEventRecord,
                 [&] { graph.emplace(client.stream()); });
  Client other = NewClient();
  other.NewFilled(kLarge);
  ASSERT_TRUE(graph.has_value());
  EXPECT_CUDA(graph->End());
}

TEST_P(Handles, TheOwnersGetInTheMiddleOfABorrowDoesNotEndIt) {
  Client owner = NewClient();
  Client borrower = NewClient();
  Buffer buffer = owner.NewFilled(kSmall);
  Stall(borrower);
  BeforeNextCall(DriverCall::kStreamWaitEvent,
                 [&] { EXPECT_OK(owner.storage().Get(buffer.handle)); });
  borrower.Refill(buffer);
  owner.Verify(buffer);
  Synchronize(owner.stream());
}

TEST_P(Handles, BorrowsWithoutAFlushEndOnlyWithTheirBindings) {
  Client owner = NewClient();
  Client borrower = NewClient();
  std::optional<Binding> previous;
  for (uint64_t i = 0; i < 2 * kBindingRingSize + 2; ++i) {
    ASSERT_OK_AND_ASSIGN(const auto handle, owner.storage().Alloc(1));
    ASSERT_OK_AND_ASSIGN(const auto resource, borrower.storage().Get(handle));
    if (previous) {
      ASSERT_OK(borrower.storage().KernelArguments({*previous}));
    }
    previous = resource.binding;
  }
}

TEST_P(Handles, FreesWithoutAFlushSpareTheBufferThatHasABinding) {
  Client client = NewClient();
  CudaStorage& storage = client.storage();
  const Buffer buffer = client.NewFilled(kSmall);
  ASSERT_OK_AND_ASSIGN(const auto resource, storage.Get(buffer.handle));
  ASSERT_OK(storage.Dealloc(buffer.handle.id));
  for (uint64_t i = 0; i < 2 * kBindingRingSize; ++i) {
    ASSERT_OK_AND_ASSIGN(const auto handle, storage.Alloc(kSmall));
    ASSERT_OK(storage.Dealloc(handle.id));
  }
  EXPECT_LE(pool().statistics().pending_bytes, kBindingRingSize * kSmall);
  EXPECT_OK(storage.KernelArguments({resource}));
}

TEST_P(Handles, AGraphKeepsTheBuffersOfAStorageDestroyedInItsCapture) {
  const TestStream stream;
  std::optional<Client> client(std::in_place, device_, interface(),
                               stream.handle);
  const Buffer buffer = client->NewFilled(kLarge);
  ASSERT_OK_AND_ASSIGN(const auto resource,
                       client->storage().Get(buffer.handle));
  TestGraph graph(stream);
  VerifyPattern(stream, resource.pointer, kLarge, buffer.seed);
  client.reset();
  ASSERT_CUDA(graph.End());
  EXPECT_GE(HeldAfterTrim(), kLarge);
  graph.Launch(stream);
}

TEST_P(Pointers, AGraphKeepsABufferThatWasRecordedBeforeItsCapture) {
  Client owner = NewClient();
  Client reader = NewClient();
  const Buffer buffer = owner.NewFilled(kLarge);
  reader.Announce(buffer);
  TestGraph graph(reader.stream());
  reader.Verify(buffer);
  owner.Free(buffer);
  ASSERT_CUDA(graph.End());
  EXPECT_GE(HeldAfterTrim(), kLarge);
  graph.Launch(reader.stream());
}

TEST_P(Pointers, AGraphsResultFreedElsewhereWaitsForItsOwnStream) {
  Client client = NewClient();
  Client other = NewClient();
  std::optional<TestGraph> graph(std::in_place, client.stream());
  const Buffer result = client.NewFilled(kLarge);
  ASSERT_CUDA(graph->End());
  graph->Launch(client.stream());
  graph.reset();
  fake::FinishAllWork();

  Stall(client);
  client.Verify(result);
  other.Free(result);
  Synchronize(other.stream());
  pool().statistics();
  other.Scribble(kLarge);
}

TEST_P(EitherInterface, AnEarlierGraphsResultIsNotATemporaryOfItsGroup) {
  Client client = NewClient();
  ASSERT_OK(device_->SetGraphGroup(client.stream().handle,
                                   CudaDevice::NewGraphGroup()));
  TestGraph first(client.stream());
  const Buffer result = client.NewFilled(kLarge);
  ASSERT_CUDA(first.End());
  TestGraph second(client.stream());
  const Buffer temporary = client.NewFilled(kSmall);
  client.Verify(result);
  client.Free(result);
  const Buffer later = client.NewFilled(kLarge);
  ASSERT_CUDA(second.End());

  for (const TestGraph* graph : {&first, &second, &second}) {
    graph->Launch(client.stream());
  }
  client.Free(temporary);
  client.Free(later);
}

// Each round stitches one buffer from a new choice of pages. The first stays,
// and so has the alias that has rested longest.
TEST_P(EitherInterface, AnAliasInUseOutlastsTheEvictionOfOthers) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  constexpr uint64_t kPage = 2 * kMiB;
  constexpr uint64_t kPages = 128;
  constexpr uint64_t kFreed = kLarge / kPage;
  ASSERT_OK(pool().SetLimit(kPages * kPage));
  Client client = NewClient();
  std::vector<Buffer> pages(kPages);
  for (Buffer& page : pages) page = client.NewFilled(kPage);
  std::mt19937 random(1);
  const auto stitch = [&] {
    std::shuffle(pages.begin(), pages.end(), random);
    for (uint64_t i = 0; i < kFreed; ++i, pages.pop_back()) {
      client.Free(pages.back());
    }
    return client.NewFilled(kLarge);
  };

  const Buffer kept = stitch();
  const int64_t evictions = CallCount(DriverCall::kMemAddressFree);
  for (int round = 0; round < 400; ++round) {
    client.Free(stitch());
    for (uint64_t i = 0; i < kFreed; ++i) {
      pages.push_back(client.NewFilled(kPage));
    }
  }
  EXPECT_GT(CallCount(DriverCall::kMemAddressFree), evictions);
  client.Verify(kept);
}

}  // namespace
}  // namespace stowage::test
