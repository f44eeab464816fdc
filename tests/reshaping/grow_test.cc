#include <cstdint>
#include <optional>
#include <vector>

#include "stowage/runtime/tracking/scope.h"
#include "stowage/tests/reshaping/reshaping_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kStep = 16 * kMiB;
constexpr Placement kGrowable = {.max_size = 16 * kStep};

TEST_P(StorageScenario, ABufferGrowsInPlaceAndHoldsOnlyItsSize) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(StorageHandle cache, storage().Alloc(0, kGrowable));
  const uint64_t address = AddressOf(storage(), cache);
  EXPECT_NE(address, 0);
  EXPECT_EQ(pool().statistics().held_bytes, 0);
  const int64_t waits = HostWaitCount();
  for (const uint64_t size : {1UL, 1000UL, kStep + 1, 5 * kStep, 16 * kStep}) {
    const uint64_t before = cache.size;
    ASSERT_OK_AND_ASSIGN(cache, storage().Resize(cache.id, size));
    Fill(storage(), *cache.DropFront(before));
    Verify(storage(), cache);
    EXPECT_EQ(AddressOf(storage(), cache), address);
    EXPECT_EQ(pool().statistics().live_bytes, size);
    EXPECT_LT(pool().statistics().held_bytes, size + 2 * kMiB);
  }
  EXPECT_EQ(HostWaitCount(), waits);
  Release(storage(), cache);
  EXPECT_EQ(HeldAtRest(storage()), 0);
  EXPECT_EQ(pool().statistics().peak_live_bytes, 16 * kStep);
}

TEST_P(StorageScenario, AShrinkLeavesItsPagesUntilTheFlushHasPassed) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  StorageHandle cache = NewFilled(storage(), kStep, kGrowable);
  ASSERT_OK_AND_ASSIGN(const auto whole, storage().Resize(cache.id, 4 * kStep));
  Fill(storage(), whole);
  const uint64_t address = AddressOf(storage(), whole);
  ASSERT_OK_AND_ASSIGN(cache, storage().Resize(cache.id, kStep));
  EXPECT_THAT(storage().Get(whole), FailsWith(kOutOfRange));
  ASSERT_OK(pool().Trim());

  Gate gate(stream());
  VerifyPattern(stream(), address, whole.size, whole.id.value);
  ASSERT_OK(storage().Flush());
  EXPECT_EQ(pool().statistics().held_bytes, 4 * kStep);
  gate.Open();
  EXPECT_EQ(HeldAtRest(storage()), kStep);
  Verify(storage(), cache);
}

TEST_P(StorageScenario, GrowingAgainKeepsPagesThatWereAboutToGo) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  StorageHandle cache = NewFilled(storage(), 4 * kStep, kGrowable);
  Gate gate(stream());
  ASSERT_OK(storage().Resize(cache.id, 0));
  ASSERT_OK(storage().Flush());
  ASSERT_OK_AND_ASSIGN(cache, storage().Resize(cache.id, 6 * kStep));
  Fill(storage(), cache);
  gate.Open();
  EXPECT_EQ(HeldAtRest(storage()), 6 * kStep);
  Verify(storage(), cache);
}

TEST_P(StorageScenario, AShrinkWaitsForBorrowersAndGraphs) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const TestStream other;
  ASSERT_OK_AND_ASSIGN(auto reader, CudaStorage::Create(device_, other.handle));
  const StorageHandle whole = NewFilled(storage(), 4 * kStep, kGrowable);
  const uint64_t address = AddressOf(*reader, whole);
  ASSERT_OK(storage().Resize(whole.id, 0));
  ASSERT_OK(storage().Flush());
  EXPECT_EQ(HeldAtRest(storage()), 4 * kStep);
  {
    const Gate gate(other);
    VerifyPattern(other, address, whole.size, whole.id.value);
    ASSERT_OK(reader->Flush());
    ASSERT_OK(storage().Flush());
    EXPECT_EQ(HeldAtRest(storage()), 4 * kStep);
  }
  Synchronize(other);
  EXPECT_EQ(HeldAtRest(storage()), 0);

  ASSERT_OK(storage().Resize(whole.id, whole.size));
  Fill(storage(), whole);
  TestGraph graph(stream());
  Verify(storage(), whole);
  ASSERT_OK(storage().Resize(whole.id, 0));
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);
  ASSERT_OK(storage().Flush());
  ASSERT_OK(pool().Trim());
  graph.Launch(stream());
  EXPECT_EQ(HeldAtRest(storage()), 4 * kStep);
}

TEST_P(StorageScenario, ABindingFromBeforeAShrinkEndsWithTheFlush) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const StorageHandle whole = NewFilled(storage(), 8 * kStep, kGrowable);
  ASSERT_OK_AND_ASSIGN(const auto before, storage().Get(whole));
  ASSERT_OK_AND_ASSIGN(const auto front, storage().Resize(whole.id, kStep));
  ASSERT_OK_AND_ASSIGN(const auto after, storage().Get(front));
  EXPECT_OK(storage().KernelArguments({before}));
  EXPECT_EQ(pool().statistics().pending_bytes, 7 * kStep);
  ASSERT_OK(storage().Flush());
  EXPECT_THAT(storage().KernelArguments({before}),
              FailsWith(kStaleBinding, "shrunk"));
  EXPECT_OK(storage().KernelArguments({after}));
  HeldAtRest(storage());
  EXPECT_EQ(pool().statistics().pending_bytes, 0);
}

TEST_P(StorageScenario, OneEventServesAllShrinksOfAFlush) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK(storage().Resize(NewFilled(storage(), kMiB, kGrowable).id, 0));
  }
  const int64_t events = CallCount(DriverCall::kEventRecord);
  ASSERT_OK(storage().Flush());
  EXPECT_EQ(CallCount(DriverCall::kEventRecord), events + 1);
  EXPECT_EQ(HeldAtRest(storage()), 0);
}

TEST_P(StorageScenario, ATailGoesAtTheFirstFlushAfterItsGraph) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  STOWAGE_REQUIRE_FAKE();
  const StorageHandle cache = NewFilled(storage(), kStep, kGrowable);
  {
    TestGraph graph(stream());
    ASSERT_OK(storage().Resize(cache.id, 0));
    ASSERT_EQ(graph.End(), CUDA_SUCCESS);
    ASSERT_OK(storage().Flush());
  }
  fake::FinishAllWork();
  ASSERT_OK(storage().Flush());
  EXPECT_EQ(HeldAtRest(storage()), 0);
}

TEST_P(StorageScenario, FreedPagesDoNotPileUpOnStreamsThatFenceThemselves) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  constexpr Placement kShareable = {.shareable = true};
  ASSERT_OK_AND_ASSIGN(auto legacy, CudaStorage::Create(device_, nullptr));
  ASSERT_OK(legacy->Alloc(kKiB));
  ASSERT_OK(device_->Malloc(kKiB, stream().handle));
  const uint64_t held = pool().statistics().held_bytes;
  for (int i = 0; i < 20; ++i) {
    Release(*legacy, NewFilled(*legacy, kKiB, kShareable));
    ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                         device_->Malloc(kKiB, stream().handle, kShareable));
    ASSERT_OK(device_->Free(pointer, stream().handle));
  }
  Synchronize(stream());
  EXPECT_EQ(HeldAtRest(*legacy), held);
}

TEST_P(StorageScenario, MemoryCannotBeAdoptedTwice) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(const auto another, CudaDevice::Create(0));
  ASSERT_OK_AND_ASSIGN(const auto pointer, another->Malloc(kMiB, nullptr));
  ASSERT_OK_AND_ASSIGN(const auto first,
                       storage().AdoptBuffer(pointer, kMiB, nullptr));
  EXPECT_THAT(storage().AdoptBuffer(pointer, kMiB, nullptr),
              FailsWith(kInvalidArgument, "still belong"));
  EXPECT_THAT(storage().AdoptBuffer(0, kMiB, nullptr),
              FailsWith(kInvalidArgument));
}

TEST_P(StorageScenario, ABadResizeChangesNothing) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const StorageHandle cache = NewFilled(storage(), kStep, kGrowable);
  const StorageHandle fixed = NewFilled(storage(), kKiB);
  ASSERT_OK(pool().SetLimit(4 * kStep));
  EXPECT_THAT(storage().Resize(cache.id, 16 * kStep + 1),
              FailsWith(kOutOfRange, "max_size"));
  EXPECT_THAT(storage().Resize(fixed.id, 1),
              FailsWith(kOutOfRange, "max_size"));
  EXPECT_THAT(storage().Resize(cache.id, 5 * kStep), FailsWith(kNeverFits));
  EXPECT_THAT(storage().Resize(cache.id, 4 * kStep), FailsWith(kOutOfMemory));
  EXPECT_THAT(storage().Resize({}, 1), FailsWith(kNeverIssued));
  EXPECT_THAT(storage().Alloc(2, {.max_size = 1}), FailsWith(kInvalidArgument));
  EXPECT_THAT(storage().Alloc(1, {.max_size = ~uint64_t{0}}),
              FailsWith(kNeverFits));
  EXPECT_THAT(storage().Alloc(1, {.max_size = 1, .shareable = true}),
              FailsWith(kInvalidArgument));
  EXPECT_THAT(storage().AllocBuffer(1, kGrowable), FailsWith(kInvalidArgument));
  EXPECT_THAT(device_->Malloc(1, stream().handle, kGrowable),
              FailsWith(kInvalidArgument));
  EXPECT_EQ(pool().statistics().live_bytes, kStep + kKiB);
  Verify(storage(), cache);
}

TEST_P(StorageScenario, GrowthAndTheHeapsShareOneLimit) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK(pool().SetLimit(8 * kStep));
  Release(storage(), NewFilled(storage(), 8 * kStep));
  const StorageHandle cache = NewFilled(storage(), 8 * kStep, kGrowable);
  EXPECT_THAT(storage().Alloc(kStep), FailsWith(kOutOfMemory));
  Verify(storage(), cache);
  Release(storage(), cache);
  Verify(storage(), NewFilled(storage(), 8 * kStep));
  EXPECT_EQ(pool().statistics().peak_held_bytes, 8 * kStep);
}

TEST_P(StorageScenario, GrowthTakesThePlaceOfFreePages) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  constexpr uint64_t kSize = 64 * kStep;
  Release(storage(), NewFilled(storage(), kSize));
  ASSERT_OK_AND_ASSIGN(const auto cache, storage().Alloc(0, {kSize}));
  for (uint64_t size = kStep; size <= kSize; size += kStep) {
    Synchronize(stream());
    ASSERT_OK(storage().Resize(cache.id, size));
  }
  EXPECT_LT(pool().statistics().peak_held_bytes, kSize + kSize / 4);
}

TEST_P(StorageScenario, GrowthLeavesPreallocatedPagesUntilATrim) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK(pool().Preallocate(512 * kMiB));
  Release(storage(), storage().Alloc(256 * kMiB, {.max_size = kGiB}).value());
  EXPECT_EQ(HeldAtRest(storage()), 512 * kMiB);

  ASSERT_OK(pool().Trim());
  Release(storage(), storage().Alloc(256 * kMiB).value());
  Synchronize(stream());
  ASSERT_OK(storage().Alloc(256 * kMiB, {.max_size = kGiB}));
  HeldAtRest(storage());
  ASSERT_OK(storage().Alloc(kMiB, {.max_size = kGiB}));
  EXPECT_LT(pool().statistics().held_bytes, 512 * kMiB);
}

TEST_P(StorageScenario, AResizedBufferKeepsItsLabel) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const MemoryScope outer(pool(), "job", nullptr);
  std::optional<MemoryScope> scope(std::in_place, pool(), "cache", nullptr);
  ASSERT_OK_AND_ASSIGN(const auto cache, storage().Alloc(0, kGrowable));
  scope.reset();
  ASSERT_OK(storage().Resize(cache.id, kStep));
  EXPECT_EQ(LabelOf(pool(), AddressOf(storage(), cache)), "job/cache");
  EXPECT_EQ(outer.metrics().own_bytes, kStep);
  Release(storage(), cache);
  EXPECT_EQ(outer.metrics().current_bytes, 0);
}

TEST_P(StorageScenario, APlacementSaysWhenItNeedsVirtualMemory) {
  if (OnVirtualMemory()) GTEST_SKIP() << "tests the fallback";
  EXPECT_THAT(storage().Alloc(1, kGrowable),
              FailsWith(kUnavailable, "virtual memory"));
}

}  // namespace
}  // namespace stowage::test
