// Full cards, limits, and growth over a long run.

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kRoom = 512 * kMiB;
constexpr uint64_t kBlock = 16 * kMiB;

// Runs out of memory, recovers without the caller's help, and runs out again.
void ExpectRecoveryAtTheBrink(CudaStorage& storage) {
  int handler_calls = 0;
  storage.pool().SetOutOfMemoryHandler([&](uint64_t) {
    ++handler_calls;
    return false;
  });
  Release(storage, NewFilled(storage, kKiB));
  std::vector<StorageHandle> blocks;
  for (auto probe = storage.Alloc(kBlock); probe.ok();
       probe = storage.Alloc(kBlock)) {
    Release(storage, *probe);
    blocks.push_back(NewFilled(storage, kBlock));
    ASSERT_LE(blocks.size(), 2 * kRoom / kBlock);
  }
  ASSERT_GE(blocks.size(), kRoom / kBlock * 3 / 4);
  EXPECT_EQ(handler_calls, 1);

  const Statistics before = storage.pool().statistics();
  EXPECT_THAT(storage.Alloc(4 * kBlock), FailsWith(kOutOfMemory));
  EXPECT_EQ(handler_calls, 2);
  const Statistics after = storage.pool().statistics();
  EXPECT_EQ(after.live_bytes, before.live_bytes);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_LE(after.held_bytes, before.held_bytes);

  // Pairs, since the driver's own pool moves nothing smaller.
  std::vector<StorageHandle> kept;
  uint64_t freed = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i % 4 < 2) {
      Release(storage, blocks[i]);
      freed += kBlock;
    } else {
      kept.push_back(blocks[i]);
    }
  }
  kept.push_back(NewFilled(storage, freed - kBlock));
  EXPECT_EQ(handler_calls, 2);
  for (const StorageHandle& handle : kept) Verify(storage, handle);
  storage.pool().SetOutOfMemoryHandler(nullptr);
}

TEST_P(StorageScenario, APoolAtItsLimitRecoversAndWorksAfterAFailure) {
  ASSERT_OK(pool().SetLimit(kRoom));
  ExpectRecoveryAtTheBrink(storage());
  // The fallback's limit is on what it hands out.
  if (OnVirtualMemory()) {
    EXPECT_LE(pool().statistics().peak_held_bytes, kRoom);
  }
}

TEST_P(StorageScenario, APoolOnAFullCardRecoversAndWorksAfterAFailure) {
  const RawBuffer rest_of_the_card(MemoryOf(0).available - kRoom);
  ExpectRecoveryAtTheBrink(storage());
}

TEST_P(StorageScenario, OneByteMoreThanTheCardIsRefusedAtOnce) {
  const uint64_t card = MemoryOf(0).total;
  const Gate gate(stream());
  const Statistics before = pool().statistics();
  EXPECT_THAT(storage().Alloc(card + 1), FailsWith(kNeverFits));
  EXPECT_THAT(device_->Malloc(card + 1, stream().handle),
              FailsWith(kNeverFits));
  EXPECT_THAT(device_->Malloc(UINT64_MAX, stream().handle),
              FailsWith(kNeverFits));
  EXPECT_EQ(pool().statistics(), before);
}

// The most of each that was seen over a stretch of the run.
struct Footprint {
  int64_t held_bytes = 0;
  int64_t reserved_bytes = 0;
  int64_t mapped_bytes = 0;
  int64_t events = 0;

  void Include(const Statistics& statistics, const DriverUsage& usage) {
    held_bytes = std::max<int64_t>(held_bytes, statistics.held_bytes);
    reserved_bytes = std::max(reserved_bytes, usage.reserved_bytes);
    mapped_bytes = std::max(mapped_bytes, usage.mapped_bytes);
    events = std::max(events, usage.events);
  }
};

TEST_P(StorageScenario, AMillionOperationsOfVaryingSizeLevelOff) {
  constexpr int kOperations = 1'000'000;
  const TestStream second_stream;
  ASSERT_OK_AND_ASSIGN(const auto second,
                       CudaStorage::Create(device_, second_stream.handle));
  const std::array storages = {storage_.get(), second.get()};
  struct Slot {
    std::optional<StorageHandle> handle;
    bool filled = false;
  };
  std::vector<Slot> slots(512);
  std::mt19937_64 random(13);
  std::array<Footprint, 2> halves;
  Release(storage(), NewFilled(storage(), 1));
  const int64_t first_reservation = CurrentUsage().reserved_bytes;

  for (int operation = 0; operation < kOperations; ++operation) {
    const size_t index = random() % slots.size();
    CudaStorage& owner = *storages[index % 2];
    Slot& slot = slots[index];
    if (slot.handle) {
      if (slot.filled) {
        CudaStorage& reader = *storages[random() % 2];
        Verify(reader, *slot.handle);
        ASSERT_OK(reader.Flush());
      }
      Release(owner, *slot.handle);
      slot.handle.reset();
    } else {
      const uint64_t scale = uint64_t{256} << (random() % 17);
      const uint64_t size = 1 + random() % scale;
      slot.filled = random() % 32 == 0;
      ASSERT_OK_AND_ASSIGN(slot.handle, slot.filled ? NewFilled(owner, size)
                                                    : owner.Alloc(size));
    }
    if (operation % 1000 == 0) {
      ASSERT_FALSE(HasFailure());
      halves[operation / (kOperations / 2)].Include(pool().statistics(),
                                                    CurrentUsage());
    }
  }

  // A leak would double each of these.
  const auto& [early, late] = halves;
  EXPECT_LE(late.held_bytes, early.held_bytes * 3 / 2);
  EXPECT_LE(late.reserved_bytes - first_reservation,
            (early.reserved_bytes - first_reservation) * 3 / 2);
  EXPECT_LE(late.mapped_bytes, early.mapped_bytes * 3 / 2);
  EXPECT_LE(late.events, early.events * 3 / 2 + 64);
}

}  // namespace
}  // namespace stowage::test
