#ifndef STOWAGE_TESTS_CHECK_CHECK_SCENARIO_H_
#define STOWAGE_TESTS_CHECK_CHECK_SCENARIO_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/tests/check/checked_pool.h"  // IWYU pragma: export
#include "stowage/tests/support/byte_units.h"  // IWYU pragma: export
#include "stowage/tests/support/cuda_test.h"   // IWYU pragma: export

namespace stowage::test {

// A checked pool, a stream and a storage on it. At the end, nothing may be left
// to report, and nothing of what the pool took from the driver.
class CheckScenario
    : public CudaTest,
      public ::testing::WithParamInterface<CudaDevice::Backing> {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    usage_before_ = CurrentUsage();
    stream_.emplace();
    ASSERT_OK_AND_ASSIGN(device_, CreateCheckedDevice(0, GetParam()));
    ASSERT_OK_AND_ASSIGN(storage_,
                         CudaStorage::Create(device_, stream().handle));
  }

  void TearDown() override {
    if (!OnRealGpu()) fake::FinishAllWork();
    if (device_ != nullptr) {
      EXPECT_OK(device_->CheckWrites());
    }
    storage_ = nullptr;
    device_ = nullptr;
    // A GPU's driver takes its time to say that a graph is gone.
    if (!OnRealGpu()) {
      EXPECT_EQ(CurrentUsage(), usage_before_);
    }
    CudaTest::TearDown();
  }

  StreamRef stream() const { return *stream_; }

  CUdeviceptr Malloc(uint64_t size) {
    const auto pointer = device_->Malloc(size, stream().handle);
    EXPECT_OK(pointer);
    return pointer.value_or(0);
  }
  void Free(CUdeviceptr pointer) {
    EXPECT_OK(device_->Free(pointer, stream().handle));
  }

  // Expects a check to find exactly one write, whose report has these parts.
  template <typename... Parts>
  void ExpectOneReport(const Parts&... parts) {
    const absl::Status status = device_->CheckWrites();
    EXPECT_THAT(status, FailsWith(ErrorKind::kStrayWrite, "1 stray write on"));
    EXPECT_THAT(std::string(status.message()),
                ::testing::EndsWith(absl::StrCat(parts...)));
  }

  static std::string StderrOf(absl::FunctionRef<void()> body) {
    ::testing::internal::CaptureStderr();
    body();
    return ::testing::internal::GetCapturedStderr();
  }

  std::shared_ptr<CudaDevice> device_;
  std::unique_ptr<CudaStorage> storage_;

 private:
  DriverUsage usage_before_;
  std::optional<TestStream> stream_;
};

#define STOWAGE_ON_BOTH_BACKINGS(suite)                       \
  INSTANTIATE_TEST_SUITE_P(                                   \
      , suite,                                                \
      ::testing::Values(CudaDevice::Backing::kVirtualMemory,  \
                        CudaDevice::Backing::kDriverPool),    \
      [](const auto& info) {                                  \
        return info.param == CudaDevice::Backing::kDriverPool \
                   ? "DriverPool"                             \
                   : "VirtualMemory";                         \
      })

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_CHECK_CHECK_SCENARIO_H_
