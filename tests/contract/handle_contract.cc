// The contract's rules on handles, sizes and deferred frees.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/tests/contract/storage_contract.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kMax = std::numeric_limits<uint64_t>::max();

TEST_P(StorageContract, BuffersOfEverySizeAreAlignedAndKeepTheirBytes) {
  std::vector<StorageHandle> handles;
  for (uint64_t power = 2; power <= 16 * kMiB; power *= 2) {
    for (const uint64_t size : {power - 1, power, power + 1}) {
      handles.push_back(NewFilled(size));
      EXPECT_EQ(handles.back().offset, 0);
      EXPECT_EQ(handles.back().size, size);
    }
  }
  for (const StorageHandle& handle : handles) {
    ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage().Get(handle));
    EXPECT_EQ(resource.pointer % storage().alignment(), 0) << handle;
    EXPECT_EQ(WrongBytes(handle), 0) << handle;
  }
}

TEST_P(StorageContract, AlignmentIsTheCallersChoice) {
  for (const uint64_t alignment : {uint64_t{512}, 4 * kKiB, 2 * kMiB}) {
    ASSERT_OK_AND_ASSIGN(const auto backend, GetParam()(alignment));
    ASSERT_OK_AND_ASSIGN(const auto aligned, backend->NewStorage());
    EXPECT_EQ(aligned->alignment(), alignment);
    std::vector<StorageResource> resources;
    for (const uint64_t size :
         {uint64_t{1}, alignment + 1, 3 * kMiB + 300, alignment, uint64_t{7}}) {
      ASSERT_OK_AND_ASSIGN(const StorageHandle handle, aligned->Alloc(size));
      ASSERT_OK_AND_ASSIGN(resources.emplace_back(), aligned->Get(handle));
      backend->Fill(resources.back(), size);
    }
    for (const StorageResource& resource : resources) {
      EXPECT_EQ(resource.pointer % alignment, 0) << resource;
      EXPECT_EQ(backend->CountWrong(resource, resource.size), 0) << resource;
    }
  }
}

TEST_P(StorageContract, AnAlignmentThatIsTooSmallOrNoPowerOfTwoIsRefused) {
  for (const uint64_t alignment : {0, 1, 128, 257, 768}) {
    const auto backend = GetParam()(alignment);
    EXPECT_THAT(
        backend.ok() ? (*backend)->NewStorage().status() : backend.status(),
        FailsWith(kInvalidArgument, "alignment"));
  }
}

TEST_P(StorageContract, ANarrowedHandleResolvesToJustItsBytes) {
  const StorageHandle whole = NewFilled(1000);
  ASSERT_OK_AND_ASSIGN(const StorageHandle tail, whole.DropFront(101));
  ASSERT_OK_AND_ASSIGN(const StorageHandle middle, tail.DropBack(399));
  ASSERT_OK_AND_ASSIGN(const StorageResource all, storage().Get(whole));
  ASSERT_OK_AND_ASSIGN(const StorageResource part, storage().Get(middle));
  EXPECT_EQ(part.pointer, all.pointer + 101);
  EXPECT_EQ(part.offset, 101);
  EXPECT_EQ(part.size, 500);
  EXPECT_EQ(WrongBytes(middle), 0);

  backend().Fill(part, /*seed=*/0);
  EXPECT_GT(WrongBytes(middle), 450);
  EXPECT_EQ(WrongBytes({whole.id, 0, 101}), 0);
  EXPECT_EQ(WrongBytes({whole.id, 601, 399}), 0);
}

TEST_P(StorageContract, EachKindOfBadIdHasItsOwnErrorAndChangesNothing) {
  ASSERT_OK_AND_ASSIGN(const auto other_backend, GetParam()(256));
  ASSERT_OK_AND_ASSIGN(const auto stranger, other_backend->NewStorage());
  ASSERT_OK_AND_ASSIGN(const StorageHandle foreign, stranger->Alloc(100));
  const StorageHandle freed = NewFilled(100);
  Release(freed);
  const StorageHandle live = NewFilled(100);  // Likely where `freed` was.
  const StorageHandle pending = NewFilled(100);
  ASSERT_OK(storage().Dealloc(pending.id));

  const Statistics before = statistics();
  for (const auto& [id, kind] :
       {std::pair(freed.id, kFreed), std::pair(pending.id, kPendingFree),
        std::pair(foreign.id, kForeignId), std::pair(StorageId{}, kNeverIssued),
        std::pair(StorageId{kMax}, kNeverIssued)}) {
    EXPECT_THAT(storage().Get({id, 0, 100}), FailsWith(kind));
    EXPECT_THAT(storage().Dealloc(id), FailsWith(kind));
  }
  EXPECT_EQ(statistics(), before);
  EXPECT_EQ(WrongBytes(live), 0);
  EXPECT_OK(stranger->Get(foreign));
}

TEST_P(StorageContract, ARangePastTheEndAndOneThatOverflowsAreToldApart) {
  const StorageHandle handle = NewFilled(1000);
  const Statistics before = statistics();
  EXPECT_OK(storage().Get({handle.id, 1000, 0}));
  EXPECT_THAT(storage().Get({handle.id, 0, 1001}), FailsWith(kOutOfRange));
  EXPECT_THAT(storage().Get({handle.id, 1, 1000}), FailsWith(kOutOfRange));
  EXPECT_THAT(storage().Get({handle.id, 1001, 0}), FailsWith(kOutOfRange));
  EXPECT_THAT(storage().Get({handle.id, 0, kMax}), FailsWith(kOutOfRange));
  EXPECT_THAT(storage().Get({handle.id, 1, kMax}), FailsWith(kOverflow));
  EXPECT_THAT(storage().Get({handle.id, kMax, 2}), FailsWith(kOverflow));
  EXPECT_EQ(statistics(), before);
  EXPECT_EQ(WrongBytes(handle), 0);
}

TEST_P(StorageContract, IdsAreNeverReusedByAnyStorage) {
  std::set<StorageId> ids;
  for (int generation = 0; generation < 3; ++generation) {
    ASSERT_OK_AND_ASSIGN(const auto sibling, backend().NewStorage());
    for (const StorageId stale : ids) ASSERT_FALSE(sibling->Get({stale}).ok());
    for (int i = 0; i < 5000; ++i) {
      ASSERT_OK_AND_ASSIGN(const StorageHandle handle, sibling->Alloc(256));
      ASSERT_TRUE(ids.insert(handle.id).second) << handle;
      ASSERT_OK(sibling->Dealloc(handle.id));
      ASSERT_OK(sibling->Flush());
    }
  }
}

TEST_P(StorageContract, HugeSizesAreRefusedAtOnceAsNeverFitting) {
  pool().SetOutOfMemoryHandler([](uint64_t size) {
    ADD_FAILURE() << "recovery was tried for " << size << " bytes";
    return false;
  });
  const Statistics before = statistics();
  for (uint64_t distance = 0; distance <= storage().alignment(); ++distance) {
    for (const uint64_t size :
         {kMax - distance, kMax / 2 - distance, kMax / 2 + 1 + distance}) {
      ASSERT_THAT(storage().Alloc(size), FailsWith(kNeverFits)) << size;
    }
  }
  EXPECT_EQ(statistics(), before);
}

TEST_P(StorageContract, AThousandEmptyBuffersTakeNoMemoryAndGoInAnyOrder) {
  const Statistics before = statistics();
  std::vector<StorageHandle> handles(1000);
  for (StorageHandle& handle : handles) {
    ASSERT_OK_AND_ASSIGN(handle, storage().Alloc(0));
  }
  EXPECT_EQ(statistics().held_bytes, before.held_bytes);
  EXPECT_EQ(statistics().padding_bytes, 0);

  std::shuffle(handles.begin(), handles.end(), std::mt19937(1));
  for (const StorageHandle& handle : handles) {
    ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage().Get(handle));
    EXPECT_EQ(resource.pointer, 0);
    EXPECT_THAT(storage().Get({handle.id, 0, 1}), FailsWith(kOutOfRange));
    Release(handle);
    EXPECT_THAT(storage().Get(handle), FailsWith(kFreed));
  }
}

TEST_P(StorageContract, ADeallocatedBufferCanBeUsedUntilTheFlush) {
  for (const uint64_t size : {uint64_t{300}, 64 * kKiB, 9 * kMiB}) {
    const StorageHandle a = NewFilled(size);
    ASSERT_OK_AND_ASSIGN(const StorageResource from, storage().Get(a));
    ASSERT_OK(storage().Dealloc(a.id));
    ASSERT_OK_AND_ASSIGN(const StorageResource to,
                         storage().Get(NewFilled(size)));
    backend().Copy(to, from);
    ASSERT_OK(storage().Flush());
    NewFilled(size);
    EXPECT_EQ(backend().CountWrong(to, a.id.value), 0) << size;
  }
}

TEST_P(StorageContract, AMillionFreesWithoutAFlushHoldOneRingsWorth) {
  for (int round = 0; round < 1'000'000; ++round) {
    ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage().Alloc(kMiB));
    ASSERT_OK(storage().Get(handle));
    ASSERT_OK(storage().Dealloc(handle.id));
  }
  EXPECT_LE(statistics().pending_bytes, kBindingRingSize * kMiB);
  EXPECT_LE(statistics().peak_held_bytes, kBindingRingSize * kMiB * 1.04);
}

TEST_P(StorageContract, ARawPointerLastsAsLongAsItsBindingWithoutAFlush) {
  constexpr uint64_t kSize = 512;
  // Older frees are waiting, so the bound on them is reached on the way.
  for (uint64_t i = 0; i < kBindingRingSize / 2; ++i) {
    ASSERT_OK(storage().Dealloc(NewFilled(kSize).id));
  }
  const StorageHandle handle = NewFilled(kSize);
  ASSERT_OK_AND_ASSIGN(const StorageResource kept, storage().Get(handle));
  ASSERT_OK(storage().Dealloc(handle.id));
  for (uint64_t i = 0; i < kBindingRingSize - 1; ++i) {
    ASSERT_OK(storage().Dealloc(NewFilled(kSize).id));
  }
  EXPECT_EQ(backend().CountWrong(kept, handle.id.value), 0);
}

TEST_P(StorageContract, AnyThreadMayDeallocWhileTheOwnerWorks) {
  std::vector<StorageHandle> handles(2000);
  for (StorageHandle& handle : handles) handle = NewFilled(300);
  std::jthread freer([&] {
    for (const StorageHandle& handle : handles) {
      EXPECT_OK(storage().Dealloc(handle.id));
    }
  });
  for (int i = 0; i < 2000; ++i) {
    const StorageHandle handle = NewFilled(300);
    EXPECT_EQ(WrongBytes(handle), 0);
    Release(handle);
  }
  freer.join();
  ASSERT_OK(storage().Flush());
  EXPECT_EQ(statistics().live_bytes, 0);
  EXPECT_THAT(storage().Get(handles.back()), FailsWith(kFreed));
}

}  // namespace
}  // namespace stowage::test
