// What keeps the rules goes on working in the checked mode, and is not
// reported: the fixture ends each test with a check.

#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tests/check/check_scenario.h"

namespace stowage::test {
namespace {

class LegalWorkTest : public CheckScenario {
 protected:
  // Takes frees through the quarantine of a pool that is limited to 256 MiB.
  void ChurnOn(StreamRef stream, int rounds = 40) {
    for (int i = 0; i < rounds; ++i) {
      ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                           device_->Malloc(kMiB + i, stream.handle));
      FillPattern(stream, pointer, kMiB + i, i);
      VerifyPattern(stream, pointer, kMiB + i, i);
      ASSERT_OK(device_->Free(pointer, stream.handle));
      Synchronize(stream);
    }
  }
};
STOWAGE_ON_BOTH_BACKINGS(LegalWorkTest);

TEST_P(LegalWorkTest, WorkInFlightAfterAFreeKeepsItsBytes) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  const TestStream other;
  const CUdeviceptr pointer = Malloc(kMiB);
  const Gate gate(stream());
  FillPattern(stream(), pointer, kMiB, 1);
  VerifyPattern(stream(), pointer, kMiB, 1);
  Free(pointer);
  ChurnOn(other);
}

TEST_P(LegalWorkTest, ABorrowerMayWriteAfterTheOwnersFlush) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  const TestStream other;
  ASSERT_OK_AND_ASSIGN(const auto borrower,
                       CudaStorage::Create(device_, other.handle));
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage_->Alloc(kMiB));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, borrower->Get(handle));
  ASSERT_OK(storage_->Dealloc(handle.id));
  ASSERT_OK(storage_->Flush());
  ASSERT_OK(device_->CheckWrites());
  const Gate gate(other);
  FillPattern(other, resource.pointer, kMiB, 1);
  VerifyPattern(other, resource.pointer, kMiB, 1);
  ASSERT_OK(borrower->Flush());
  ChurnOn(stream());
}

TEST_P(LegalWorkTest, AGraphMayWriteWhatItKeepsAndItsCaptureSurvives) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  const TestStream other;
  const CUdeviceptr kept = Malloc(kMiB);
  TestGraph graph(stream());
  FillPattern(stream(), kept, kMiB, 1);
  VerifyPattern(stream(), kept, kMiB, 1);
  Free(kept);
  for (int i = 0; i < 40; ++i) {
    ASSERT_OK_AND_ASSIGN(const auto pointer,
                         device_->Malloc(8 * kMiB, other.handle));
    ASSERT_OK(device_->Free(pointer, other.handle));
  }
  ASSERT_OK(device_->pool().Trim());
  ASSERT_CUDA(graph.End());
  for (int replay = 0; replay < 2; ++replay) {
    graph.Launch(stream());
    EXPECT_OK(device_->CheckWrites());
  }
}

TEST_P(LegalWorkTest, PoisonThatACaptureSwallowsHitsNoLaterBuffer) {
  STOWAGE_REQUIRE_FAKE();
  ASSERT_OK_AND_ASSIGN(UniqueBuffer buffer, storage_->AllocBuffer(1000));
  std::optional<TestGraph> graph;
  BeforeNextCall(DriverCall::kMemsetD8Async, [&] { graph.emplace(stream()); });
  buffer = {};
  ASSERT_CUDA(graph.value().End());
  ASSERT_OK(device_->pool().Trim());
  const CUdeviceptr later = Malloc(1000);
  FillPattern(stream(), later, 1000, 1);
  graph.value().Launch(stream());
  VerifyPattern(stream(), later, 1000, 1);
  Synchronize(stream());
}

TEST_P(LegalWorkTest, AGraphsTemporariesMayAddUpToMoreThanThePool) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  TestGraph graph(stream());
  CUdeviceptr pointer = 0;
  for (int i = 0; i < 100; ++i) {
    pointer = Malloc(4 * kMiB);
    FillPattern(stream(), pointer, 4 * kMiB, i);
    VerifyPattern(stream(), pointer, 4 * kMiB, i);
    Free(pointer);
  }
  ASSERT_CUDA(graph.End());
  EXPECT_LE(device_->pool().statistics().held_bytes, 64 * kMiB);
  graph.Launch(stream());
  ASSERT_OK(device_->CheckWrites());
  PlantWrite(stream(), pointer, -1);
  ExpectOneReport(
      "an earlier temporary of its graph was, which had the same "
      "address and size");
}

TEST_P(LegalWorkTest, TheQuarantineIsBounded) {
  for (int i = 0; i < 64; ++i) {
    Free(Malloc(128 * kMiB));
    Synchronize(stream());
  }
  EXPECT_LE(device_->pool().statistics().peak_held_bytes, 2048 * kMiB);
}

TEST_P(LegalWorkTest, TheQuarantineIsGivenUpBeforeMemoryRunsOut) {
  MemoryPool& pool = device_->pool();
  ASSERT_OK(pool.SetLimit(256 * kMiB));
  int handled = 0;
  pool.SetOutOfMemoryHandler([&](uint64_t) { return ++handled == 0; });
  ChurnOn(stream());
  for (int i = 0; i < 3; ++i) Free(Malloc(255 * kMiB));
  EXPECT_EQ(handled, 0);
  const CUdeviceptr most = Malloc(255 * kMiB);
  EXPECT_THAT(device_->Malloc(2 * kMiB, stream().handle),
              FailsWith(ErrorKind::kOutOfMemory));
  EXPECT_EQ(handled, 1);
  pool.SetOutOfMemoryHandler(nullptr);
  Free(most);
  ASSERT_OK(pool.Trim());
  EXPECT_EQ(pool.statistics().held_bytes, 0);
}

TEST_P(LegalWorkTest, FiguresAndSnapshotsShowOnlyTheUsersBuffers) {
  Free(Malloc(5000));
  const CUdeviceptr pointer = Malloc(1000);
  const Snapshot snapshot = TakeSnapshot(device_->pool());
  EXPECT_EQ(snapshot.statistics.live_bytes, 1000);
  EXPECT_EQ(snapshot.statistics.peak_live_bytes, 5000);
  EXPECT_EQ(snapshot.statistics.allocations, 2);
  ASSERT_EQ(snapshot.buffers.size(), 1);
  EXPECT_EQ(snapshot.buffers[0].address, pointer);
}

TEST_P(LegalWorkTest, ThreadsAllocateWhileOneChecks) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { ChurnOn(TestStream()); });
  }
  for (int i = 0; i < 20; ++i) EXPECT_OK(device_->CheckWrites());
}

TEST_P(LegalWorkTest, AForkedChildLeavesThePoolAlone) {
  STOWAGE_REQUIRE_FAKE();
  Malloc(1000);
  ExpectPassesInForkedChild([&] {
    const int64_t calls = CallCount();
    EXPECT_THAT(device_->CheckWrites(), FailsWith(ErrorKind::kUnavailable));
    storage_ = nullptr;
    device_ = nullptr;
    EXPECT_EQ(CallCount(), calls);
  });
}

}  // namespace
}  // namespace stowage::test
