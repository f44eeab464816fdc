#include "stowage/tests/support/cuda_test.h"

#include <cstdlib>
#include <iostream>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace stowage::test {
namespace {

using ::testing::IsEmpty;

// GoogleTest is silent in a death test's child, so this speaks for it.
int ReportFailures() {
  const ::testing::TestResult& result =
      *::testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) {
    std::cerr << result.GetTestPartResult(i) << '\n';
  }
  return result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace

void CudaTest::SetUp() {
  if (const absl::Status status = TestDriverStatus(); !status.ok()) {
    ASSERT_TRUE(OnRealGpu()) << status;
    GTEST_SKIP() << status.message();
  }
  KernelsOf(0);
  if (!OnRealGpu()) {
    KernelsOf(1);
    fake::Seed(GTEST_FLAG_GET(shuffle)
                   ? ::testing::UnitTest::GetInstance()->random_seed()
                   : 0);
  }
}

void CudaTest::TearDown() {
  if (!TestDriverStatus().ok()) return;
  StopFailing();
  HideVirtualMemory(false);
  ExpectNoFaults();
  EXPECT_EQ(CurrentContext(), nullptr) << "a context was left current";
  if (OnRealGpu()) return;
  fake::DeferDestructors(false);
  for (int device = 0; device < fake::kDeviceCount; ++device) {
    fake::SetCardSize(device, fake::kDefaultCardSize);
  }
}

void ExpectNoFaults() {
  SynchronizeDevices();
  if (!OnRealGpu()) fake::FinishCallbacks();
  EXPECT_EQ(TakeWrongBytes(), 0);
  EXPECT_EQ(TakeGateTimeouts(), 0) << "the host waited for a closed gate";
  EXPECT_THAT(fake::TakeViolations(), IsEmpty());
}

void ExpectPassesInNewProcess(absl::FunctionRef<void()> body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto child = [&] {
    body();
    EXPECT_THAT(fake::TakeViolations(), IsEmpty());
    std::exit(ReportFailures());
  };
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(EXIT_SUCCESS), "");
}

}  // namespace stowage::test
