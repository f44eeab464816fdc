// What the long-running tests share. They run on the fake driver, or with
// STOWAGE_TEST_DRIVER=real on a GPU.

#ifndef STOWAGE_TESTS_SOAK_SOAK_H_
#define STOWAGE_TESTS_SOAK_SOAK_H_

#include <cstdint>
#include <memory>

#include "gtest/gtest.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/tests/support/cuda_test.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::test {

struct SoakFlags {
  int64_t operations = 10'000'000;
  uint64_t seed = 1;
};
inline SoakFlags soak_flags;

// Gives the test a pool of its own. The test frees all that it allocates, and
// the pool must then give everything back to the driver.
class SoakTest : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    usage_before_ = CurrentUsage();
    ASSERT_OK_AND_ASSIGN(device_, CudaDevice::Create(0));
  }

  void TearDown() override {
    if (device_ != nullptr) {
      EXPECT_OK(device_->pool().Trim());
      const Statistics left = device_->pool().statistics();
      EXPECT_EQ(left.live_bytes + left.pending_bytes + left.held_bytes, 0)
          << left;
      device_ = nullptr;
      EXPECT_EQ(CurrentUsage(), usage_before_);
    }
    CudaTest::TearDown();
  }

  std::shared_ptr<CudaDevice> device_;

 private:
  DriverUsage usage_before_;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SOAK_SOAK_H_
