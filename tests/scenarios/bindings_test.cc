// Bindings, kernel arguments and the launch helper.

#include <cstdint>
#include <vector>

#include "stowage/cuda_backend/kernel_argument.h"
#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kSize = 4 * kKiB;

CUdeviceptr PointerIn(void* const* arguments, size_t index = 0) {
  return *static_cast<const CUdeviceptr*>(arguments[index]);
}

TEST_P(StorageScenario, ABindingIsGoodUntilTheRingLapsItAndThenDetected) {
  const StorageHandle other = NewFilled(storage(), kSize);
  ASSERT_OK_AND_ASSIGN(const StorageResource kept,
                       storage().Get(NewFilled(storage(), kSize)));
  for (uint64_t gets = 0; gets <= 3 * kBindingRingSize; ++gets) {
    const auto arguments = storage().KernelArguments({kept.binding});
    if (gets < kBindingRingSize) {
      ASSERT_OK(arguments) << gets;
      ASSERT_EQ(PointerIn(*arguments), kept.pointer) << gets;
    } else {
      ASSERT_THAT(arguments, FailsWith(kStaleBinding)) << gets;
    }
    ASSERT_OK(storage().Get(other));
  }
}

TEST_P(StorageScenario, ABindingOutlivesDeallocButNotTheFlush) {
  const StorageHandle handle = NewFilled(storage(), kSize);
  ASSERT_OK_AND_ASSIGN(const StorageResource kept, storage().Get(handle));
  ASSERT_OK(storage().Dealloc(handle.id));
  EXPECT_OK(storage().KernelArguments({kept}));
  ASSERT_OK(storage().Flush());
  EXPECT_THAT(storage().KernelArguments({kept}), FailsWith(kStaleBinding));

  const StorageHandle successor = NewFilled(storage(), kSize);
  EXPECT_THAT(Launch(storage(), KernelsOf(0).fill, kShape,
                     {kept.binding, kSize, PatternStart(0)}),
              FailsWith(kStaleBinding));
  Verify(storage(), successor);
}

TEST_P(StorageScenario, ABindingOfAnotherStorageOrOfNoneIsRefused) {
  ASSERT_OK_AND_ASSIGN(const auto sibling,
                       CudaStorage::Create(device_, stream().handle));
  // Both rings are at the same generation.
  ASSERT_OK(storage().Get(NewFilled(storage(), kSize)));
  ASSERT_OK_AND_ASSIGN(const StorageResource theirs,
                       sibling->Get(NewFilled(*sibling, kSize)));
  EXPECT_THAT(storage().KernelArguments({theirs}), FailsWith(kStaleBinding));
  EXPECT_THAT(storage().KernelArguments({Binding{}}), FailsWith(kStaleBinding));
}

TEST_P(StorageScenario, TheLargestLaunchDoesNotLapTheRing) {
  constexpr uint64_t kMostPointers = 4095;
  const StorageHandle handle = NewFilled(storage(), kSize);
  ASSERT_OK_AND_ASSIGN(const StorageResource whole, storage().Get(handle));
  std::vector<KernelArgument> slices;
  slices.reserve(kMostPointers);
  for (uint64_t i = 0; i < kMostPointers; ++i) {
    slices.emplace_back(StorageHandle{handle.id, i, 1});
  }
  ASSERT_OK_AND_ASSIGN(void** arguments, storage().KernelArguments(slices));
  for (uint64_t i = 0; i < kMostPointers; ++i) {
    ASSERT_EQ(PointerIn(arguments, i), whole.pointer + i);
  }
}

TEST_P(StorageScenario, ABindingLappedByAHandleOfTheSameLaunchIsDetected) {
  const StorageHandle other = NewFilled(storage(), kSize);
  ASSERT_OK_AND_ASSIGN(const StorageResource oldest,
                       storage().Get(NewFilled(storage(), kSize)));
  for (uint64_t i = 0; i < kBindingRingSize - 1; ++i) {
    ASSERT_OK(storage().Get(other));
  }
  // Resolving the handle is the Get that laps the ring.
  EXPECT_THAT(storage().KernelArguments({oldest, other}),
              FailsWith(kStaleBinding));
}

TEST_P(StorageScenario, GetMakesNoDriverCall) {
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage().Alloc(kSize));
  const int64_t calls = CallCount();
  for (uint64_t i = 0; i < 2 * kBindingRingSize; ++i) {
    ASSERT_OK(storage().Get(handle));
  }
  EXPECT_EQ(CallCount(), calls);
}

TEST_P(StorageScenario, AnInputFreedBeforeItsLaunchStillGivesTheRightResult) {
  for (const uint64_t size : {uint64_t{300}, 9 * kMiB}) {
    Lag(stream(), kLongLag);
    const StorageHandle a = NewFilled(storage(), size);
    ASSERT_OK_AND_ASSIGN(const StorageResource input, storage().Get(a));
    ASSERT_OK(storage().Dealloc(a.id));
    const StorageHandle b = NewFilled(storage(), size);
    ASSERT_OK(Launch(storage(), KernelsOf(0).copy, kShape, {b, input, size}));
    EXPECT_THAT(storage().Get(a), FailsWith(kFreed));
    NewFilled(storage(), size);

    ASSERT_OK_AND_ASSIGN(const StorageResource output, storage().Get(b));
    EXPECT_EQ(CountWrongBytes(stream(), output.pointer, size, a.id.value), 0);
  }
}

// Each free is on a list until then.
TEST_P(StorageScenario, ADefaultStreamThatNeverFlushesStillFencesItsFrees) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(auto unflushed, CudaStorage::Create(device_, nullptr));
  const auto events_in_churn = [&] {
    const int64_t before = CallCount(DriverCall::kEventRecord);
    for (uint64_t i = 0; i < 2 * kBindingRingSize; ++i) {
      const StorageHandle handle = unflushed->Alloc(256).value();
      EXPECT_OK(unflushed->Get(handle));
      EXPECT_OK(unflushed->Dealloc(handle.id));
    }
    return CallCount(DriverCall::kEventRecord) - before;
  };
  events_in_churn();
  const int64_t events = events_in_churn();
  EXPECT_GT(events, 0);
  EXPECT_LT(events, 32);
}

TEST_P(StorageScenario, AMillionLaunchesThroughTheHelperHoldAFewPages) {
  constexpr uint64_t kCarried = 32;
  const StorageHandle first = NewFilled(storage(), kMiB);
  StorageHandle current = first;
  for (int round = 0; round < 1'000'000; ++round) {
    ASSERT_OK_AND_ASSIGN(const StorageResource input, storage().Get(current));
    ASSERT_OK(storage().Dealloc(current.id));
    ASSERT_OK_AND_ASSIGN(current, storage().Alloc(kMiB));
    ASSERT_OK(Launch(storage(), KernelsOf(0).copy, {.block = {kCarried}},
                     {current, input, kCarried}));
  }
  ASSERT_OK_AND_ASSIGN(const StorageResource last, storage().Get(current));
  EXPECT_EQ(CountWrongBytes(stream(), last.pointer, kCarried, first.id.value),
            0);
  EXPECT_LE(pool().statistics().peak_held_bytes, 32 * kMiB);
}

}  // namespace
}  // namespace stowage::test
