// Chooses the driver that a test binary runs on: the fake, or with
// STOWAGE_TEST_DRIVER=real the machine's own.

#ifndef STOWAGE_TESTS_SUPPORT_TEST_DRIVER_H_
#define STOWAGE_TESTS_SUPPORT_TEST_DRIVER_H_

#include <cuda.h>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "stowage/cuda_backend/driver.h"

// Fails the test, and goes on, unless a driver call succeeds.
#define EXPECT_CUDA(call) EXPECT_EQ(call, CUDA_SUCCESS)
#define ASSERT_CUDA(call) ASSERT_EQ(call, CUDA_SUCCESS)

namespace stowage::test {

// Routes the library's driver calls through driver_spy.h to the chosen driver,
// without loading it yet. The tests' main() calls this first.
void InstallTestDriver();

bool OnRealGpu();

// Loads the chosen driver. Not OK when that is the real one and there is no
// GPU; the rest of this folder must then not be used.
absl::Status TestDriverStatus();

// The driver for a test's own calls, which are never counted or made to fail.
const Driver& RawDriver();

int DeviceCount();

// A device's primary context, got without the library's help.
CUcontext RawContext(int device);

// This thread's context, or null.
CUcontext CurrentContext();

// Makes a device's context current for a scope.
class OnDevice {
 public:
  explicit OnDevice(int device);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_TEST_DRIVER_H_
