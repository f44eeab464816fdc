// The C interface's buffers. tests/python has more, through DLPack.

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/c_api/c_api_fixture.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 4 * kMiB;

// Ends a forked child that hangs.
constexpr unsigned kPatienceSeconds = 60;

using CBuffers = CudaTest;

TEST_F(CBuffers, TheLastShareOfALentBufferWaitsForAnyStream) {
  for (const auto get_pool : {stowage_device_pool, stowage_pinned_pool}) {
    const TestStream unnamed;
    OwnedBuffer buffer = NewBuffer(get_pool, kSize);
    stowage_buffer* view = nullptr;
    EXPECT_SUCCEEDS(stowage_buffer_slice(buffer.get(), 0, 1, &view));
    EXPECT_SUCCEEDS(stowage_buffer_lend(view, nullptr));
    Lag(unnamed, std::chrono::milliseconds(20));
    FillPattern(unnamed, AddressOf(buffer), kSize, 1);
    stowage_buffer_destroy(view);
    buffer.reset();
    EXPECT_FALSE(IsBusy(unnamed));
  }
}

TEST_F(CBuffers, ThreadsAllocateLendAndCopyAtOnce) {
  const OwnedBuffer shared = NewBuffer(stowage_device_pool, kSize);
  EXPECT_SUCCEEDS(stowage_buffer_fill(shared.get(), 7));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_SUCCEEDS(stowage_buffer_lend(shared.get(), nullptr));
      const OwnedBuffer device = NewBuffer(stowage_device_pool, kSize);
      const OwnedBuffer pinned = NewBuffer(stowage_pinned_pool, kSize);
      EXPECT_SUCCEEDS(stowage_buffer_copy(device.get(), shared.get()));
      EXPECT_SUCCEEDS(stowage_buffer_copy(pinned.get(), device.get()));
      EXPECT_EQ(reinterpret_cast<uint8_t*>(AddressOf(pinned))[kSize - 1], 7);
    });
  }
}

TEST_F(CBuffers, AChildForkedDuringAnAllocationGetsAnError) {
  stowage_pool* pool = nullptr;
  EXPECT_SUCCEEDS(stowage_device_pool(0, &pool));
  EXPECT_SUCCEEDS(stowage_pool_trim(pool));
  bool forked = false;
  BeforeNextCall(DriverCall::kMemCreate, [&] {
    forked = true;
    ExpectPassesInForkedChild([&] {
      alarm(kPatienceSeconds);
      stowage_buffer* buffer = nullptr;
      stowage_buffer_create(pool, 1, &buffer);
      ExpectError(STOWAGE_UNAVAILABLE, "fork");
    });
  });
  NewBuffer(stowage_device_pool, 16 * kSize);
  EXPECT_TRUE(forked);
}

TEST_F(CBuffers, APoolThatIsOpeningHoldsNobodyUpAndOpensOnce) {
  ExpectPassesInNewProcess([] {
    stowage_pool* first = nullptr;
    BeforeNextCall(DriverCall::kStreamCreate, [&] {
      ExpectPassesInForkedChild([] {
        alarm(kPatienceSeconds);
        stowage_pool* own = nullptr;
        EXPECT_SUCCEEDS(stowage_system_pool(&own));
      });
      if (HasFailure()) return;
      EXPECT_SUCCEEDS(stowage_pinned_pool(0, &first));
    });
    stowage_pool* second = nullptr;
    EXPECT_SUCCEEDS(stowage_pinned_pool(0, &second));
    EXPECT_EQ(first, second);
    EXPECT_EQ(CurrentUsage().streams, 1);
    EXPECT_NE(NewBuffer(stowage_pinned_pool, kSize), nullptr);
  });
}

TEST_F(CBuffers, AStoragesOwnPoolGivesNone) {
  stowage_storage* storage = nullptr;
  EXPECT_SUCCEEDS(stowage_system_storage_create(256, &storage));
  stowage_pool* pool = nullptr;
  EXPECT_SUCCEEDS(stowage_storage_pool(storage, &pool));
  stowage_buffer* buffer = nullptr;
  EXPECT_EQ(stowage_buffer_create(pool, 1, &buffer), STOWAGE_INVALID_ARGUMENT);
  EXPECT_EQ(buffer, nullptr);
  stowage_storage_destroy(storage);
}

}  // namespace
}  // namespace stowage::test
