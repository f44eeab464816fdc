// The measurements of memory, on allocators whose true figures are known.

#include "stowage/benchmarks/measure.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/benchmarks/reshaping.h"
#include "stowage/benchmarks/test_bed.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::bench {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

// Takes an eighth more than it is asked for, straight from the driver.
class WastefulPool : public Pool {
 public:
  explicit WastefulPool(const Driver& driver) : driver_(driver) {}

  std::unique_ptr<TracePlayer> NewPlayer(uint32_t slots) override {
    return std::make_unique<TracePlayerFor<Calls>>(Calls{driver_}, slots);
  }

 private:
  struct Calls {
    using Buffer = CUdeviceptr;
    absl::Status Allocate(uint32_t, uint64_t size, Buffer& buffer) const {
      return STOWAGE_CU(driver, MemAlloc, &buffer, size + size / 8);
    }
    absl::Status Free(uint32_t, Buffer buffer) const {
      return STOWAGE_CU(driver, MemFree, buffer);
    }
    static uint64_t Address(const TraceEvent&, Buffer buffer) { return buffer; }
    const Driver& driver;
  };

  const Driver& driver_;
};

class MeasureTest : public test::CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    ASSERT_OK_AND_ASSIGN(gpu_, Gpu::Open());
  }
  void TearDown() override {
    gpu_.reset();
    CudaTest::TearDown();
  }

  Allocator Wasteful() {
    return {.open =
                [this](uint32_t, uint64_t) {
                  return std::make_unique<WastefulPool>(gpu_->driver());
                },
            .gpu = gpu_.get()};
  }

  std::unique_ptr<Gpu> gpu_;
  const Trace trace_ = {
      .events = {TraceEvent::Allocate(0, 0, 512 * kMiB),
                 TraceEvent::Allocate(1, 0, 512 * kMiB), TraceEvent::Free(0, 0),
                 TraceEvent::Free(1, 0)},
      .slots = 2,
      .streams = 1,
      .allocations = 2,
      .peak_live_bytes = 1024 * kMiB};
};

TEST_F(MeasureTest, HeldCatchesAPeakThatIsGoneByTheEnd) {
  EXPECT_THAT(MeasureHeld(Wasteful(), trace_).value(),
              ElementsAre(Pair("held", 1.125), Pair("warm_held", 1.125)));
}

TEST_F(MeasureTest, FitsFindsTheFirstRatioWithRoomAndLeaksNothing) {
  const uint64_t free = gpu_->FreeBytes().value();
  {
    Ballast ballast(*gpu_);
    EXPECT_THAT(MeasureFits(Wasteful(), trace_, ballast, 1e9).value(),
                ElementsAre(Pair("fails_at", 1.10), Pair("fits", 1.20)));
    EXPECT_THAT(MeasureFits(Wasteful(), trace_, ballast, 0).value(), IsEmpty());
  }
  EXPECT_EQ(gpu_->FreeBytes().value(), free);
}

TEST_F(MeasureTest, EachBuiltInAllocatorStartsAndEndsEmpty) {
  const uint64_t free = gpu_->FreeBytes().value();
  for (const Allocator& allocator :
       {HandleAllocator(*gpu_), BaselineAllocator(*gpu_),
        DriverPoolAllocator(*gpu_)}) {
    ASSERT_OK_AND_ASSIGN(const Figures figures, MeasureHeld(allocator, trace_));
    EXPECT_THAT(figures, Contains(Key("held")));
    EXPECT_EQ(gpu_->FreeBytes().value(), free);
  }
}

TEST_F(MeasureTest,
       AnAllocatorThatFreesToTheDriverHoldsOnlyItsWasteAfterATrim) {
  SparseWorkload workload(kSparseCases[0]);
  workload.fill = {trace_.events[0], trace_.events[1]};
  workload.frees = {trace_.events[2]};
  workload.survivors = {trace_.events[1]};
  workload.live_bytes = 512 * kMiB;
  EXPECT_THAT(MeasureTrimmed(Wasteful(), workload).value(),
              ElementsAre(Pair("held", 1.125)));
}

TEST_F(MeasureTest, TheTestBedNoticesBytesThatHaveShifted) {
  ASSERT_OK_AND_ASSIGN(TestBed bed, TestBed::Open(*gpu_, kMiB));
  ASSERT_OK_AND_ASSIGN(const StorageHandle buffer, bed.storage->Alloc(kMiB));
  ASSERT_OK(bed.Write(buffer, 5));
  EXPECT_OK(bed.Verify(buffer, 5));
  ASSERT_OK(bed.Write(buffer.DropFront(kMiB - 8).value(), 5));
  EXPECT_EQ(bed.Verify(buffer, 5).code(), absl::StatusCode::kDataLoss);
}

TEST_F(MeasureTest, GrowingAndSleepingAreMeasuredAtTheDriver) {
  constexpr uint64_t kBytes = 2 * kStepBytes;
  EXPECT_THAT(MeasureGrow(*gpu_, kBytes).value(),
              Contains(Pair("excess_bytes", 0)));
  EXPECT_THAT(MeasureSleep(*gpu_, kBytes).value(),
              Contains(Pair("first_returned_bytes", kBytes)));
}

TEST(Workload, ASparseOneKeepsATenthAndFreesEachOtherBufferOnce) {
  const SparseWorkload workload(kSparseCases[0]);
  std::vector<TraceEvent> events = workload.fill;
  events.insert(events.end(), workload.frees.begin(), workload.frees.end());
  EXPECT_EQ(workload.frees.size(), 90'000);
  EXPECT_EQ(workload.survivors.size(), 10'000);
  EXPECT_EQ(ClosingFrees(events, 100'000),
            ClosingFrees(workload.survivors, 100'000));
}

TEST(Workload, SizesAreLogUniformAndEachPairReplacesOneSlot) {
  const Workload workload = MakeWorkloads({"", 100, 1 << 8, 1 << 20, 4})[3];
  ASSERT_EQ(workload.fill.size(), 100);
  std::vector<uint64_t> sizes;
  for (size_t i = 0; i < workload.churn.size(); i += 2) {
    const TraceEvent& allocation = workload.churn[i + 1];
    ASSERT_EQ(workload.churn[i], TraceEvent::Free(allocation.slot, 3));
    sizes.push_back(allocation.size);
  }
  std::ranges::sort(sizes);
  EXPECT_GE(sizes.front(), 1 << 8);
  EXPECT_LE(sizes.back(), 1 << 20);
  EXPECT_NEAR(sizes[sizes.size() / 2], 1 << 14, 1 << 9);
}

}  // namespace
}  // namespace stowage::bench
