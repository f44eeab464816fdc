#include "stowage/cuda_backend/graph_heap.h"

#include <latch>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::FieldsAre;
using Buffer = GraphHeap::Buffer;

class GraphHeapTest : public StorageScenario {
 protected:
  void SetUp() override {
    StorageScenario::SetUp();
    if (device_ != nullptr) heap_.emplace(device_);
  }
  void TearDown() override {
    heap_.reset();
    StorageScenario::TearDown();
  }

  CUdeviceptr Malloc(uint64_t size, StreamRef on) {
    const auto pointer = heap_->Malloc(size, on.handle);
    EXPECT_OK(pointer);
    return pointer.value_or(0);
  }
  CUdeviceptr Malloc(uint64_t size) { return Malloc(size, stream()); }

  std::map<CUdeviceptr, uint64_t> Live() {
    std::map<CUdeviceptr, uint64_t> live;
    for (const auto& run : heap_->Runs()) {
      for (const auto [pointer, size] : run.buffers) live[pointer] = size;
    }
    return live;
  }

  // Writes over whatever the pool will hand out.
  void ScribbleOnThePool() {
    Release(storage(), NewFilled(storage(), kGranule));
  }

  std::optional<GraphHeap> heap_;
};

TEST_P(GraphHeapTest, GraphsAndWorkOutsideThemShareFreedMemory) {
  const CUdeviceptr warm_up = Malloc(kGranule);
  ASSERT_OK(heap_->Free(warm_up));
  for (uint64_t seed = 0; seed < 2; ++seed) {
    TestGraph graph(stream());
    const CUdeviceptr temporary = Malloc(kGranule);
    const CUdeviceptr output = Malloc(kGranule);
    EXPECT_EQ(temporary, warm_up);
    FillPattern(stream(), temporary, kGranule, seed);
    CopyBytes(stream(), output, temporary, kGranule);
    ASSERT_OK(heap_->Free(temporary));
    ASSERT_EQ(graph.End(), CUDA_SUCCESS);

    ASSERT_OK(pool().Trim());
    const StorageHandle bystander = NewFilled(storage(), kGranule);
    graph.Launch(stream());
    VerifyPattern(stream(), output, kGranule, seed);
    Verify(storage(), bystander);
    Release(storage(), bystander);
  }
}

TEST_P(GraphHeapTest, OneStreamDoesNotGetWhatAnotherFreed) {
  const TestStream other;
  const CUdeviceptr first = Malloc(kGranule);
  ASSERT_OK(heap_->Free(first));
  EXPECT_NE(Malloc(kGranule, other), first);
}

TEST_P(GraphHeapTest, EachThreadsDefaultStreamIsAStreamOfItsOwn) {
  const StreamRef own{CU_STREAM_PER_THREAD};
  const CUdeviceptr first = Malloc(kGranule, own);
  ASSERT_OK(heap_->Free(first));
  std::thread([&] { EXPECT_NE(Malloc(kGranule, own), first); }).join();
  EXPECT_EQ(Malloc(kGranule, own), first);
  EXPECT_EQ(heap_->Runs().size(), 2);
}

TEST_P(GraphHeapTest, ANewThreadGetsAnExitedOnesMemoryOnceItsWorkHasPassed) {
  const StreamRef own{CU_STREAM_PER_THREAD};
  for (uint64_t seed = 0; seed < 5; ++seed) {
    std::thread([&] {
      const CUdeviceptr pointer = Malloc(kGranule, own);
      FillPattern(own, pointer, kGranule, seed);
      Lag(own, std::chrono::milliseconds(10));
      VerifyPattern(own, pointer, kGranule, seed);
      EXPECT_OK(heap_->Free(pointer));
    }).join();
  }
  ASSERT_EQ(heap_->Runs().size(), 1);
  EXPECT_EQ(heap_->Runs()[0].range.size(), kGranule);
}

TEST_P(GraphHeapTest, ReuseWaitsForAnotherThreadsDefaultStream) {
  const StreamRef own{CU_STREAM_PER_THREAD};
  const CUdeviceptr used = Malloc(kGranule, own);
  ASSERT_OK(heap_->Free(Malloc(kGranule, own)));
  std::latch freed(1);
  std::latch checked(1);
  std::thread user([&] {
    const Gate gate(own);
    EXPECT_OK(heap_->RecordStream(used, own.handle));
    EXPECT_OK(heap_->Free(used));
    freed.count_down();
    checked.wait();
  });
  freed.wait();
  EXPECT_NE(Malloc(kGranule, own), used);
  checked.count_down();
  user.join();
}

TEST_P(GraphHeapTest, ReuseWaitsForARecordedStream) {
  const TestStream other;
  const CUdeviceptr used = Malloc(kGranule);
  ASSERT_OK(heap_->Free(Malloc(kGranule)));
  Gate gate(other);
  ASSERT_OK(heap_->RecordStream(used, other.handle));
  ASSERT_OK(heap_->Free(used));
  EXPECT_NE(Malloc(kGranule), used);
  gate.Open();
  Synchronize(other);
  EXPECT_EQ(Malloc(kGranule), used);
}

TEST_P(GraphHeapTest, ReuseWaitsForARecordedStreamsCaptureToEnd) {
  const TestStream other;
  const CUdeviceptr used = Malloc(kGranule);
  TestGraph graph(other);
  ASSERT_OK(heap_->RecordStream(used, other.handle));
  ASSERT_OK(heap_->Free(used));
  EXPECT_NE(Malloc(kGranule), used);
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);
  // This request records the fence, and the next finds it passed.
  const CUdeviceptr early = Malloc(kGranule);
  Synchronize(other);
  EXPECT_TRUE(early == used || Malloc(kGranule) == used);
}

TEST_P(GraphHeapTest, RestoreBringsBackAnyEarlierState) {
  const TestStream other;
  std::mt19937 random(1);
  std::vector<std::map<CUdeviceptr, uint64_t>> checkpoints;
  std::map<CUdeviceptr, uint64_t> live;
  for (int step = 0; step < 2000; ++step) {
    const uint32_t choice = random() % 100;
    if (choice < 3) {
      checkpoints.push_back(live);
    } else if (choice < 6 && !checkpoints.empty()) {
      live = checkpoints[random() % checkpoints.size()];
      std::vector<Buffer> buffers;
      buffers.reserve(live.size());
      for (const auto& [pointer, size] : live)
        buffers.push_back({pointer, size});
      std::shuffle(buffers.begin(), buffers.end(), random);
      ASSERT_OK(heap_->Restore(buffers));
    } else if (choice < 53 || live.empty()) {
      const uint64_t size = 1 + random() % (2 * kGranule >> random() % 12);
      const CUdeviceptr pointer =
          Malloc(size, random() % 2 == 0 ? stream() : StreamRef(other));
      ASSERT_TRUE(live.emplace(pointer, size).second);
    } else {
      const auto victim = std::next(live.begin(), random() % live.size());
      ASSERT_OK(heap_->Free(victim->first));
      live.erase(victim);
    }
    ASSERT_EQ(Live(), live);
    CUdeviceptr reached = 0;
    for (const auto& [pointer, size] : live) {
      ASSERT_GE(pointer, reached);
      reached = pointer + size;
    }
  }
}

TEST_P(GraphHeapTest, RestoreWaitsForRecordedStreams) {
  const TestStream other;
  const CUdeviceptr used = Malloc(kGranule);
  Lag(other, kLongLag);
  ASSERT_OK(heap_->RecordStream(used, other.handle));
  ASSERT_OK(heap_->Restore({}));
  EXPECT_FALSE(IsBusy(other));
}

TEST_P(GraphHeapTest, ABadCallChangesNothing) {
  const CUdeviceptr pointer = Malloc(1024);
  for (const std::vector<Buffer>& bad : std::vector<std::vector<Buffer>>{
           {{pointer, 1024}, {pointer + 512, 1024}},
           {{pointer, kGranule}, {pointer, kGranule}},
           {{pointer, kGranule + 1}},
           {{pointer, ~uint64_t{0}}},
           {{pointer, 0}},
           {{pointer + 1, 1}},
           {{256, 256}}}) {
    EXPECT_THAT(heap_->Restore(bad), FailsWith(ErrorKind::kInvalidArgument));
  }
  EXPECT_THAT(heap_->Free(pointer + 256), FailsWith(ErrorKind::kNeverIssued));
  EXPECT_THAT(heap_->RecordStream(pointer + 256, nullptr),
              FailsWith(ErrorKind::kNeverIssued));
  EXPECT_THAT(heap_->Malloc(~uint64_t{0}, nullptr),
              FailsWith(ErrorKind::kNeverFits));
  EXPECT_EQ(Malloc(0), 0);
  EXPECT_THAT(Live(), ElementsAre(FieldsAre(pointer, 1024)));
}

TEST_P(GraphHeapTest, AClosedHeapKeepsOnlyTheChunksOfLiveBuffers) {
  const CUdeviceptr output = Malloc(1024);
  FillPattern(stream(), output, 1024, 7);
  ASSERT_OK(heap_->Free(Malloc(64 * kMiB)));
  heap_->Close();
  EXPECT_THAT(heap_->Malloc(1, nullptr),
              FailsWith(ErrorKind::kInvalidArgument, "closed"));
  ASSERT_OK(pool().Trim());
  EXPECT_LT(pool().statistics().live_bytes, 2 * kGranule);
  EXPECT_THAT(TakeSnapshot(pool()).buffers,
              ElementsAre(Field(&Snapshot::Buffer::address, output)));
  ScribbleOnThePool();
  VerifyPattern(stream(), output, 1024, 7);

  ASSERT_OK(heap_->Free(output));
  ASSERT_OK(pool().Trim());
  EXPECT_EQ(pool().statistics().live_bytes, 0);
  if (OnVirtualMemory()) {
    EXPECT_EQ(pool().statistics().held_bytes, 0);
  }
}

TEST_P(GraphHeapTest, AChunkOutlastsTheWorkQueuedOnIt) {
  const TestStream other;
  const CUdeviceptr pointer = Malloc(kGranule);
  FillPattern(other, pointer, kGranule, 3);
  Synchronize(other);
  Lag(other, kLongLag);
  VerifyPattern(other, pointer, kGranule, 3);
  heap_.reset();
  ScribbleOnThePool();
  Synchronize(stream());
}

TEST_P(GraphHeapTest, ClosingWhileAThreadAllocatesLosesNothing) {
  std::latch started(1);
  std::thread allocator([&] {
    std::vector<CUdeviceptr> pointers = {Malloc(kGranule)};
    started.count_down();
    while (pointers.size() < 64) {
      const auto pointer = heap_->Malloc(kGranule, nullptr);
      if (!pointer.ok()) break;
      pointers.push_back(*pointer);
    }
    for (const CUdeviceptr pointer : pointers) EXPECT_OK(heap_->Free(pointer));
  });
  started.wait();
  EXPECT_FALSE(TakeSnapshot(pool()).pool.empty());
  heap_->Close();
  allocator.join();
  ASSERT_OK(pool().Trim());
  EXPECT_EQ(pool().statistics().live_bytes, 0);
  EXPECT_EQ(pool().statistics().pending_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(, GraphHeapTest,
                         ::testing::Values(CudaDevice::Backing::kVirtualMemory,
                                           CudaDevice::Backing::kDriverPool));

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(StorageScenario);

using GraphHeapInCTest = CudaTest;

TEST_F(GraphHeapInCTest, BlocksTileASegment) {
  stowage_graph_heap* heap = nullptr;
  ASSERT_EQ(stowage_graph_heap_create(0, &heap), STOWAGE_OK);
  void* first = stowage_graph_heap_malloc(heap, 4096, nullptr);
  const auto base = reinterpret_cast<uint64_t>(first);
  const stowage_block kept{.address = base + 1024, .requested_size = 300};
  ASSERT_EQ(stowage_graph_heap_restore(heap, &kept, 1), STOWAGE_OK);
  EXPECT_EQ(stowage_graph_heap_free(heap, first), STOWAGE_NEVER_ISSUED);

  using Tiles = std::vector<std::tuple<uint64_t, uint64_t, uint64_t>>;
  Tiles tiles;
  const auto collect = [](const stowage_segment* segment, void* out) {
    for (const auto& block :
         absl::MakeSpan(segment->blocks, segment->block_count)) {
      static_cast<Tiles*>(out)->emplace_back(block.address, block.size,
                                             block.requested_size);
    }
  };
  ASSERT_EQ(stowage_graph_heap_segments(heap, collect, &tiles), STOWAGE_OK);
  EXPECT_EQ(tiles, (Tiles{{base, 1024, 0},
                          {base + 1024, 512, 300},
                          {base + 1536, kGranule - 1536, 0}}));
  EXPECT_EQ(stowage_graph_heap_close(nullptr), STOWAGE_INVALID_ARGUMENT);
  stowage_graph_heap_destroy(heap);
}

}  // namespace
}  // namespace stowage::test
