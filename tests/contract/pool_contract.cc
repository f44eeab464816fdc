// The contract's rules on limits, trimming, running out and statistics.

#include <cstdint>
#include <memory>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/tests/contract/storage_contract.h"
#include "stowage/tests/support/forked_child.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using enum ErrorKind;

constexpr uint64_t kLimit = 128 * kMiB;
constexpr uint64_t kBlock = 16 * kMiB;

TEST_P(StorageContract, StatisticsFollowABuffersLife) {
  const StorageHandle handle = NewFilled(1000);
  Statistics now = statistics();
  EXPECT_EQ(now.live_bytes, 1000);
  EXPECT_EQ(now.padding_bytes, 24);
  EXPECT_GE(now.held_bytes, 1024);
  EXPECT_EQ(now.allocations, 1);

  ASSERT_OK(storage().Dealloc(handle.id));
  now = statistics();
  EXPECT_EQ(now.live_bytes, 0);
  EXPECT_EQ(now.pending_bytes, 1000);

  ASSERT_OK(storage().Flush());
  now = statistics();
  EXPECT_EQ(now.pending_bytes, 0);
  EXPECT_EQ(now.padding_bytes, 0);
  EXPECT_EQ(now.peak_live_bytes, 1000);
  EXPECT_GE(now.peak_held_bytes, 1024);

  ASSERT_OK(pool().Trim());
  pool().ResetPeaks();
  EXPECT_EQ(statistics().peak_live_bytes, 0);
  EXPECT_EQ(statistics().peak_held_bytes, 0);
}

TEST_P(StorageContract, HandlesAndPointersStayGoodAcrossATrim) {
  std::vector<StorageHandle> kept;
  std::vector<uint64_t> pointers;
  std::vector<StorageHandle> dropped;
  for (const uint64_t size : {uint64_t{100}, 70 * kKiB, 3 * kMiB + 5}) {
    dropped.push_back(NewFilled(size));
    kept.push_back(NewFilled(size));
    ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                         storage().Get(kept.back()));
    pointers.push_back(resource.pointer);
  }
  ASSERT_OK_AND_ASSIGN(dropped.emplace_back(), storage().Alloc(kGiB));
  for (const StorageHandle& handle : dropped) Release(handle);

  ASSERT_OK(pool().Trim());
  EXPECT_LT(statistics().held_bytes, kGiB / 2);
  for (size_t i = 0; i < kept.size(); ++i) {
    ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                         storage().Get(kept[i]));
    EXPECT_EQ(resource.pointer, pointers[i]);
    EXPECT_EQ(WrongBytes(kept[i]), 0);
  }
}

TEST_P(StorageContract, ATrimLeavesMemoryThatWaitsForAFlush) {
  const StorageHandle handle = NewFilled(kBlock);
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage().Get(handle));
  ASSERT_OK(storage().Dealloc(handle.id));
  ASSERT_OK(pool().Trim());
  EXPECT_EQ(backend().CountWrong(resource, handle.id.value), 0);
}

TEST_P(StorageContract, DestroyingAStorageReturnsLiveAndPendingBuffers) {
  ASSERT_OK_AND_ASSIGN(auto doomed, backend().NewStorage());
  StorageHandle live;
  for (const uint64_t size : {uint64_t{0}, uint64_t{100}, kMiB, 40 * kMiB}) {
    ASSERT_OK_AND_ASSIGN(live, doomed->Alloc(size));
    ASSERT_OK_AND_ASSIGN(const StorageHandle pending, doomed->Alloc(size));
    ASSERT_OK(doomed->Get(pending));
    ASSERT_OK(doomed->Dealloc(pending.id));
  }
  doomed.reset();
  EXPECT_THAT(storage().Get(live), FailsWith(kForeignId));
  ASSERT_OK(pool().Trim());
  const Statistics after = statistics();
  EXPECT_EQ(after.live_bytes, 0);
  EXPECT_EQ(after.pending_bytes, 0);
  EXPECT_EQ(after.held_bytes, 0);
}

TEST_P(StorageContract, EverySecondBlockOfAFullPoolServesOneBufferOfTheirSum) {
  ASSERT_OK(pool().SetLimit(kLimit));
  std::vector<StorageHandle> blocks(kLimit / kBlock);
  for (StorageHandle& block : blocks) block = NewFilled(kBlock);
  for (size_t i = 0; i < blocks.size(); i += 2) Release(blocks[i]);

  EXPECT_EQ(WrongBytes(NewFilled(kLimit / 2)), 0);
  for (size_t i = 1; i < blocks.size(); i += 2) {
    EXPECT_EQ(WrongBytes(blocks[i]), 0);
  }
  if (backend().limits_held_bytes()) {
    EXPECT_LE(statistics().peak_held_bytes, kLimit);
  }
}

TEST_P(StorageContract, SmallBlocksMemoryServesOneLargeBufferAndTheReverse) {
  constexpr uint64_t kTightLimit = 32 * kMiB;
  ASSERT_OK(pool().SetLimit(kTightLimit));
  for (const uint64_t size : {2 * kKiB, 64 * kKiB}) {
    std::vector<StorageHandle> small(kTightLimit / size * 7 / 8);
    for (StorageHandle& handle : small) {
      handle = NewFilled(size);
      ASSERT_FALSE(HasFailure());
    }
    for (const StorageHandle& handle : small) {
      ASSERT_EQ(WrongBytes(handle), 0);
      Release(handle);
    }
    const StorageHandle large = NewFilled(kTightLimit);
    EXPECT_EQ(WrongBytes(large), 0);
    Release(large);
  }
  if (backend().limits_held_bytes()) {
    EXPECT_LE(statistics().peak_held_bytes, kTightLimit);
  }
}

TEST_P(StorageContract, AnIdleStoragesFreeMemoryServesAnother) {
  ASSERT_OK(pool().SetLimit(kLimit));
  ASSERT_OK_AND_ASSIGN(const auto idle, backend().NewStorage());
  for (const uint64_t size : {kLimit, kKiB}) {
    ASSERT_OK_AND_ASSIGN(const StorageHandle handle, idle->Alloc(size));
    ASSERT_OK(idle->Dealloc(handle.id));
    ASSERT_OK(idle->Flush());
  }
  EXPECT_EQ(WrongBytes(NewFilled(kLimit)), 0);
}

TEST_P(StorageContract, MoreThanTheLimitCanNeverFit) {
  ASSERT_OK(pool().SetLimit(kLimit));
  EXPECT_THAT(storage().Alloc(kLimit + 1), FailsWith(kNeverFits));
  EXPECT_OK(storage().Alloc(kLimit));
}

TEST_P(StorageContract, OutOfMemorySaysHowMuchWaitsForAFlush) {
  ASSERT_OK(pool().SetLimit(kLimit));
  const StorageHandle pending = NewFilled(5 * kBlock);
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage().Get(pending));
  ASSERT_OK(storage().Dealloc(pending.id));
  EXPECT_THAT(storage().Alloc(4 * kBlock),
              FailsWith(kOutOfMemory, FormatBytes(pending.size)));
  EXPECT_EQ(backend().CountWrong(resource, pending.id.value), 0);
  ASSERT_OK(storage().Flush());
  EXPECT_OK(storage().Alloc(4 * kBlock));
}

TEST_P(StorageContract, TheOutOfMemoryHandlerMayFreeAndRetry) {
  ASSERT_OK(pool().SetLimit(kLimit));
  ASSERT_OK_AND_ASSIGN(const StorageHandle cache, storage().Alloc(kLimit));
  std::vector<uint64_t> requests;
  pool().SetOutOfMemoryHandler([&](uint64_t size) {
    requests.push_back(size);
    if (requests.size() == 2) Release(cache);
    return requests.size() == 2;
  });
  EXPECT_THAT(storage().Alloc(kMiB), FailsWith(kOutOfMemory));
  EXPECT_EQ(WrongBytes(NewFilled(kBlock)), 0);
  EXPECT_THAT(requests, ElementsAre(kMiB, kBlock));
}

TEST_P(StorageContract, ALowerLimitTrimsOrIsRefused) {
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage().Alloc(2 * kLimit));
  EXPECT_THAT(pool().SetLimit(kLimit), FailsWith(kOutOfMemory));
  EXPECT_EQ(pool().limit(), kNoLimit);
  Release(handle);
  EXPECT_OK(pool().SetLimit(kLimit));
  EXPECT_EQ(pool().limit(), kLimit);
  EXPECT_LE(statistics().held_bytes, kLimit);
}

TEST_P(StorageContract, AForkedChildCannotAllocateOrTakeItsParentsMemory) {
  const StorageHandle handle = NewFilled(kBlock);
  Release(NewFilled(kKiB));
  ExpectPassesInForkedChild([&] {
    for (const uint64_t size : {kKiB, kBlock}) {
      EXPECT_THAT(storage().Alloc(size), FailsWith(kUnavailable, "fork"));
    }
    Release(handle);
    pool().Trim().IgnoreError();
  });
  EXPECT_EQ(WrongBytes(handle), 0);
}

TEST_P(StorageContract, PreallocatedMemoryIsUsedBeforeThePoolGrows) {
  ASSERT_OK(pool().Preallocate(kLimit));
  const uint64_t held = statistics().held_bytes;
  EXPECT_GE(held, kLimit);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(WrongBytes(NewFilled(kBlock)), 0);
  EXPECT_EQ(statistics().held_bytes, held);
}

}  // namespace
}  // namespace stowage::test
