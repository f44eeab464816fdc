// The C interface's buffers. tests/python has more, through DLPack.

#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 4 * kMiB;

using Owned = std::unique_ptr<stowage_buffer, void (*)(stowage_buffer*)>;

void ExpectOk(stowage_status status) {
  EXPECT_EQ(status, STOWAGE_OK) << stowage_last_error().message;
}

Owned Create(stowage_status (*get_pool)(int, stowage_pool**)) {
  stowage_pool* pool = nullptr;
  ExpectOk(get_pool(0, &pool));
  stowage_buffer* buffer = nullptr;
  ExpectOk(stowage_buffer_create(pool, kSize, &buffer));
  return {buffer, stowage_buffer_destroy};
}

uint64_t AddressOf(const Owned& buffer) {
  stowage_region region{};
  ExpectOk(stowage_buffer_region(buffer.get(), &region));
  return region.address;
}

using CBuffers = CudaTest;

TEST_F(CBuffers, TheLastShareOfALentBufferWaitsForAnyStream) {
  for (const auto get_pool : {stowage_device_pool, stowage_pinned_pool}) {
    const TestStream unnamed;
    Owned buffer = Create(get_pool);
    stowage_buffer* view = nullptr;
    ExpectOk(stowage_buffer_slice(buffer.get(), 0, 1, &view));
    ExpectOk(stowage_buffer_lend(view, nullptr));
    Lag(unnamed, std::chrono::milliseconds(20));
    FillPattern(unnamed, AddressOf(buffer), kSize, 1);
    stowage_buffer_destroy(view);
    buffer.reset();
    EXPECT_FALSE(IsBusy(unnamed));
  }
}

TEST_F(CBuffers, ThreadsAllocateLendAndCopyAtOnce) {
  const Owned shared = Create(stowage_device_pool);
  ExpectOk(stowage_buffer_fill(shared.get(), 7));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      ExpectOk(stowage_buffer_lend(shared.get(), nullptr));
      const Owned device = Create(stowage_device_pool);
      const Owned pinned = Create(stowage_pinned_pool);
      ExpectOk(stowage_buffer_copy(device.get(), shared.get()));
      ExpectOk(stowage_buffer_copy(pinned.get(), device.get()));
      EXPECT_EQ(reinterpret_cast<uint8_t*>(AddressOf(pinned))[kSize - 1], 7);
    });
  }
}

TEST_F(CBuffers, AStoragesOwnPoolGivesNone) {
  stowage_storage* storage = nullptr;
  ExpectOk(stowage_system_storage_create(256, &storage));
  stowage_pool* pool = nullptr;
  ExpectOk(stowage_storage_pool(storage, &pool));
  stowage_buffer* buffer = nullptr;
  EXPECT_EQ(stowage_buffer_create(pool, 1, &buffer), STOWAGE_INVALID_ARGUMENT);
  EXPECT_EQ(buffer, nullptr);
  stowage_storage_destroy(storage);
}

}  // namespace
}  // namespace stowage::test
