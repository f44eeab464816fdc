#include <barrier>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/tests/reshaping/reshaping_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kWeight = 5 * kMiB + 100;

// A few buffers of several sizes in one group, and room to keep them in.
struct Model {
  Model(const std::shared_ptr<CudaDevice>& device, CudaStorage& storage)
      : group(*SleepGroup::Create(device, "weights")),
        pinned(*PinnedStorage::CreateOnNewPool()) {
    for (const uint64_t size : {kWeight, 1UL, 3000UL, kWeight, 70 * kKiB}) {
      buffers.push_back(NewFilled(storage, size, {.group = group.get()}));
    }
    buffers.push_back(
        NewFilled(storage, kMiB, {.max_size = kGiB, .group = group.get()}));
  }

  void VerifyAll(CudaStorage& storage) const {
    for (const StorageHandle& handle : buffers) Verify(storage, handle);
  }

  std::unique_ptr<SleepGroup> group;
  std::unique_ptr<PinnedStorage> pinned;
  std::vector<StorageHandle> buffers;
};

TEST_P(StorageScenario, AGraphReplaysAfterSleepInPinnedMemoryOrOnDisk) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  ASSERT_OK_AND_ASSIGN(auto disk, DiskStorage::Create(::testing::TempDir()));
  TestGraph graph(stream());
  model.VerifyAll(storage());
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);

  for (Storage* keep_in :
       std::vector<Storage*>{model.pinned.get(), disk.get()}) {
    Lag(stream(), kLongLag);
    graph.Launch(stream());
    ASSERT_OK(model.group->Sleep(keep_in));
    EXPECT_EQ(pool().statistics().held_bytes, 0);
    EXPECT_GT(keep_in->pool().statistics().live_bytes, 2 * kWeight);
    ASSERT_OK(model.group->Wake());
    EXPECT_EQ(keep_in->pool().statistics().live_bytes, 0);
    graph.Launch(stream());
  }
  Synchronize(stream());
  // Copies to disk were staged in the process's own pinned pool.
  ASSERT_OK_AND_ASSIGN(auto staging, PinnedStorage::Create());
  MemoryPool& shared = staging->pool();
  staging.reset();
  ASSERT_OK(shared.Trim());
}

TEST_P(StorageScenario, DiscardedBuffersWakeAtTheSameAddresses) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  const StorageHandle bystander = NewFilled(storage(), kWeight);
  const uint64_t address = AddressOf(storage(), model.buffers[3]);
  ASSERT_OK(model.group->Sleep(nullptr));
  Verify(storage(), bystander);
  ASSERT_OK(model.group->Wake());
  EXPECT_EQ(AddressOf(storage(), model.buffers[3]), address);
  for (const StorageHandle& handle : model.buffers) Fill(storage(), handle);
  model.VerifyAll(storage());
}

TEST_P(StorageScenario, EveryUseOfASleepingBufferIsAnError) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  const TestStream other;
  ASSERT_OK_AND_ASSIGN(auto reader, CudaStorage::Create(device_, other.handle));
  // Often enough for this thread to take the quickest path.
  for (int i = 0; i < 1000; ++i) ASSERT_OK(storage().Get(model.buffers[0]));
  ASSERT_OK_AND_ASSIGN(const auto own, storage().Get(model.buffers[0]));
  ASSERT_OK_AND_ASSIGN(const auto borrowed, reader->Get(model.buffers[1]));
  ASSERT_OK(model.group->Sleep(nullptr));

  const auto asleep = FailsWith(kAsleep, "\"weights\"");
  const Placement in_group = {.group = model.group.get()};
  for (int i = 0; i < 1000; ++i) {
    ASSERT_THAT(storage().Get(model.buffers[0]), asleep);
  }
  EXPECT_THAT(storage().Get(model.buffers[1]), asleep);
  EXPECT_THAT(reader->Get(model.buffers[2]), asleep);
  EXPECT_THAT(storage().KernelArguments({own}), asleep);
  EXPECT_THAT(reader->KernelArguments({borrowed}), asleep);
  EXPECT_THAT(storage().Resize(model.buffers[5].id, 0), asleep);
  EXPECT_THAT(storage().Alloc(1, in_group), asleep);
  EXPECT_THAT(device_->Malloc(1, other.handle, in_group), asleep);
}

TEST_P(StorageScenario, SleepAndWakeAreIdempotent) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  ASSERT_OK(model.group->Wake());
  ASSERT_OK(model.group->Sleep(model.pinned.get()));
  ASSERT_OK(model.group->Sleep(nullptr));
  ASSERT_OK(model.group->Sleep(model.pinned.get()));
  EXPECT_TRUE(model.group->asleep());
  ASSERT_OK(model.group->Wake());
  ASSERT_OK(model.group->Wake());
  EXPECT_FALSE(model.group->asleep());
  model.VerifyAll(storage());
}

TEST_P(StorageScenario, AFreeWhileAsleepWorks) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  Model model(device_, storage());
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       device_->Malloc(32 * kMiB, stream().handle,
                                       {.group = model.group.get()}));
  const uint64_t held = pool().statistics().held_bytes;
  ASSERT_OK(model.group->Sleep(model.pinned.get()));
  ASSERT_OK(device_->Free(pointer, stream().handle));
  Release(storage(), model.buffers.back());
  model.buffers.pop_back();
  ASSERT_OK(model.group->Wake());
  EXPECT_LE(HeldAtRest(storage()), held - 32 * kMiB);
  model.VerifyAll(storage());

  ASSERT_OK(model.group->Sleep(nullptr));
  model.group.reset();
  for (const StorageHandle& handle : model.buffers) Release(storage(), handle);
  EXPECT_EQ(pool().statistics().live_bytes, 0);
}

TEST_P(StorageScenario, AWakeThatRunsOutOfMemoryLosesNothing) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  const uint64_t held = pool().statistics().held_bytes;
  ASSERT_OK(pool().SetLimit(held));
  ASSERT_OK(model.group->Sleep(model.pinned.get()));
  const StorageHandle intruder = NewFilled(storage(), 4 * kMiB);
  pool().SetOutOfMemoryHandler([&](uint64_t) {
    EXPECT_THAT(model.group->Sleep(nullptr), FailsWith(kAsleep, "handler"));
    return false;
  });
  EXPECT_THAT(model.group->Wake(), FailsWith(kOutOfMemory));
  EXPECT_TRUE(model.group->asleep());
  EXPECT_EQ(pool().statistics().held_bytes, 4 * kMiB);
  Verify(storage(), intruder);
  Release(storage(), intruder);
  ASSERT_OK(model.group->Wake());
  model.VerifyAll(storage());
}

TEST_P(StorageScenario, AWakeLeavesOutWhatWasJustFreed) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  Model model(device_, storage());
  const uint64_t held = pool().statistics().held_bytes;
  const StorageHandle large =
      NewFilled(storage(), 64 * kMiB, {.group = model.group.get()});
  ASSERT_OK(model.group->Sleep(nullptr));
  ASSERT_OK(pool().SetLimit(held));
  Lag(stream(), kLongLag);
  Release(storage(), large);
  EXPECT_OK(model.group->Wake());
}

TEST_P(StorageScenario, TwoWakesWhoseHandlersSleepEachOtherBothReturn) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model first(device_, storage());
  const Model second(device_, storage());
  ASSERT_OK(first.group->Sleep(nullptr));
  ASSERT_OK(second.group->Sleep(nullptr));
  ASSERT_OK(pool().SetLimit(4 * kMiB));
  std::barrier both(2);
  pool().SetOutOfMemoryHandler([&](uint64_t) {
    both.arrive_and_wait();
    EXPECT_THAT(first.group->Sleep(nullptr), FailsWith(kAsleep));
    EXPECT_THAT(second.group->Sleep(nullptr), FailsWith(kAsleep));
    both.arrive_and_wait();
    return false;
  });
  const std::jthread other(
      [&] { EXPECT_THAT(first.group->Wake(), FailsWith(kOutOfMemory)); });
  EXPECT_THAT(second.group->Wake(), FailsWith(kOutOfMemory));
}

TEST_P(StorageScenario, ACopyOfASleepingBufferIsAnError) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(const auto group, SleepGroup::Create(device_, "idle"));
  ASSERT_OK_AND_ASSIGN(const Buffer asleep,
                       storage().AllocBuffer(kMiB, {.group = group.get()}));
  ASSERT_OK_AND_ASSIGN(const Buffer awake, storage().AllocBuffer(kMiB));
  ASSERT_OK_AND_ASSIGN(const auto copier, Copier::Create(0, stream().handle));
  ASSERT_OK(group->Sleep(nullptr));
  EXPECT_THAT(copier->Copy(awake, asleep), FailsWith(kAsleep));
  EXPECT_THAT(copier->Fill(asleep, 1), FailsWith(kAsleep));
}

TEST_P(StorageScenario, ACopyInFlightIsKeptInAStorageThatThenEnds) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(const auto group, SleepGroup::Create(device_, "busy"));
  ASSERT_OK_AND_ASSIGN(const Buffer weights,
                       storage().AllocBuffer(kMiB, {.group = group.get()}));
  ASSERT_OK_AND_ASSIGN(const Buffer source, storage().AllocBuffer(kMiB));
  FillPattern(stream(), source.region().address, kMiB, 1);
  {
    const TestStream side;
    ASSERT_OK_AND_ASSIGN(const auto copier, Copier::Create(0, side.handle));
    ASSERT_OK_AND_ASSIGN(const auto pinned,
                         PinnedStorage::CreateOnNewPool(0, side.handle));
    Lag(side, kLongLag);
    ASSERT_OK(copier->Copy(weights, source));
    ASSERT_OK(group->Sleep(pinned.get()));
  }
  ASSERT_OK(group->Wake());
  EXPECT_EQ(CountWrongBytes(stream(), weights.region().address, kMiB, 1), 0);
}

TEST_P(StorageScenario, AGroupStaysAwakeIfItsContentsCannotBeKept) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  ASSERT_OK(model.pinned->pool().SetLimit(8 * kMiB));
  EXPECT_THAT(model.group->Sleep(model.pinned.get()), FailsWith(kOutOfMemory));
  EXPECT_FALSE(model.group->asleep());
  EXPECT_EQ(model.pinned->pool().statistics().live_bytes, 0);
  model.VerifyAll(storage());
}

TEST_P(StorageScenario, SleepAndWakeSurviveAnyFailedDriverCall) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  STOWAGE_REQUIRE_FAKE();
  const Model model(device_, storage());
  int failures = 0;
  for (int64_t n = 1; !HasFailure(); ++n) {
    FailNthCall(n, CUDA_ERROR_UNKNOWN);
    if (!model.group->Sleep(model.pinned.get()).ok()) ++failures;
    if (!model.group->Wake().ok()) ++failures;
    const std::optional<DriverCall> failed = StopFailing();
    SCOPED_TRACE(::testing::PrintToString(failed));
    ASSERT_OK(model.group->Wake());
    model.VerifyAll(storage());
    ExpectNoFaults();
    if (!failed) break;
  }
  EXPECT_GT(failures, 0);
}

TEST_P(StorageScenario, SleepAndWakeLeaveACaptureIntact) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const Model model(device_, storage());
  const TestStream other;
  TestGraph graph(other);
  ASSERT_OK(model.group->Sleep(model.pinned.get()));
  ASSERT_OK(model.group->Wake());
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);
  model.VerifyAll(storage());
}

TEST_P(StorageScenario, AGroupServesOnlyItsOwnPool) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK_AND_ASSIGN(const auto another, CudaDevice::Create(0));
  ASSERT_OK_AND_ASSIGN(const auto group, SleepGroup::Create(another, "other"));
  EXPECT_THAT(storage().Alloc(1, {.group = group.get()}),
              FailsWith(kInvalidArgument, "another device or pool"));
}

}  // namespace
}  // namespace stowage::test
