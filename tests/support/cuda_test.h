// The fixture for tests whose one body runs on the fake driver and on a GPU.
// Depend on //tests/support:main, and tag the test "gpu".

#ifndef STOWAGE_TESTS_SUPPORT_CUDA_TEST_H_
#define STOWAGE_TESTS_SUPPORT_CUDA_TEST_H_

#include "absl/functional/function_ref.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/tests/fake_driver/fake_driver.h"  // IWYU pragma: export
#include "stowage/tests/support/driver_spy.h"       // IWYU pragma: export
#include "stowage/tests/support/forked_child.h"     // IWYU pragma: export
#include "stowage/tests/support/raw_memory.h"       // IWYU pragma: export
#include "stowage/tests/support/status_macros.h"    // IWYU pragma: export
#include "stowage/tests/support/test_driver.h"      // IWYU pragma: export
#include "stowage/tests/support/test_kernels.h"     // IWYU pragma: export
#include "stowage/tests/support/test_stream.h"      // IWYU pragma: export

// For the first line of a test that one of the drivers cannot run.
#define STOWAGE_REQUIRE_FAKE() \
  if (::stowage::test::OnRealGpu()) GTEST_SKIP() << "needs the fake driver"
#define STOWAGE_REQUIRE_TWO_DEVICES() \
  if (::stowage::test::DeviceCount() < 2) GTEST_SKIP() << "needs two devices"
// For a fixture that runs on both backings, and has OnVirtualMemory().
#define STOWAGE_REQUIRE_VIRTUAL_MEMORY() \
  if (!OnVirtualMemory()) GTEST_SKIP() << "needs virtual memory"

namespace stowage::test {

// Skips the test if it is to run on a GPU and there is none. A test starts with
// no current context. The fake's order of work follows --gtest_random_seed
// under --gtest_shuffle, and is otherwise the same on every run.
class CudaTest : public ::testing::Test {
 protected:
  void SetUp() override;

  // ExpectNoFaults; then undoes the test's settings of the fake and the spy.
  void TearDown() override;
};

// Waits for all work, then fails the test for any wrong byte, any gate that the
// host waited for, and any violation that the fake recorded.
void ExpectNoFaults();

// Runs `body` in a new process, which starts this test afresh and leaves
// through exit(). For what cannot be undone, such as a sticky error. The test
// fails if `body` does, or if the process does not exit with 0.
void ExpectPassesInNewProcess(absl::FunctionRef<void()> body);

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_CUDA_TEST_H_
