#include "stowage/runtime/pool/biased_lock.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "gtest/gtest.h"

namespace stowage {
namespace {

TEST(BiasedLock, AnotherThreadWaitsUntilTheOwnerHasLeft) {
  BiasedLock lock;
  for (int i = 0; i < 100'000; ++i) const BiasedLock::Guard earning(lock);
  std::atomic<bool> entered = false;
  std::jthread other;
  {
    const BiasedLock::Guard guard(lock);
    other = std::jthread([&] {
      const std::lock_guard slow_way(lock);
      entered = true;
    });
    // Only gives a faulty lock its chance: a sound one passes at any speed.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_FALSE(entered);
  }
  other.join();
  EXPECT_TRUE(entered);
}

}  // namespace
}  // namespace stowage
