#include <string_view>

#include "stowage/cuda_backend/driver.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

// The fake driver, with the function `kSymbol` replaced by `kFunction`.
template <const std::string_view& kSymbol, auto kFunction>
CUresult Replacing(const char* symbol, void** function, int version,
                   cuuint64_t flags, CUdriverProcAddressQueryResult* found) {
  if (symbol != kSymbol) {
    return fake::GetProcAddress(symbol, function, version, flags, found);
  }
  *function = reinterpret_cast<void*>(kFunction);
  return CUDA_SUCCESS;
}

constexpr std::string_view kInit = "cuInit";
constexpr std::string_view kGetVersion = "cuDriverGetVersion";
constexpr std::string_view kMemCreate = "cuMemCreate";

template <int kVersion>
CUresult ReportVersion(int* version) {
  *version = kVersion;
  return CUDA_SUCCESS;
}

CUresult FindNoDevice(unsigned int /*flags*/) { return CUDA_ERROR_NO_DEVICE; }

NativeCode CudaCode(int result) { return {NativeCode::Domain::kCuda, result}; }

TEST(DriverLoading, AMissingLibraryIsNamed) {
  EXPECT_THAT(OpenDriverLibrary("libabsent.so.1"),
              FailsWith(kUnavailable, "libabsent.so.1"));
}

TEST(DriverLoading, ALibraryWithoutTheEntryPointIsTooOld) {
  EXPECT_THAT(OpenDriverLibrary("libc.so.6"),
              FailsWith(kUnavailable, "too old"));
}

TEST(DriverLoading, AnOldDriverIsRefusedWithBothVersions) {
  EXPECT_THAT(ResolveDriver(Replacing<kGetVersion, &ReportVersion<11080>>),
              FailsWith(kUnavailable, "CUDA 11.8; CUDA 12.0 or newer"));
  EXPECT_OK(ResolveDriver(Replacing<kGetVersion, &ReportVersion<12000>>));
}

TEST(DriverLoading, ASymbolThatResolvesToNullIsNamed) {
  constexpr PFN_cuMemCreate_v10020 kAbsent = nullptr;
  EXPECT_THAT(ResolveDriver(Replacing<kMemCreate, kAbsent>),
              FailsWith(kUnavailable, "no cuMemCreate"));
}

TEST(DriverLoading, AMachineWithoutADeviceKeepsTheDriversReason) {
  const auto driver = ResolveDriver(Replacing<kInit, &FindNoDevice>);
  EXPECT_THAT(driver, FailsWith(kUnavailable, "CUDA_ERROR_NO_DEVICE"));
  EXPECT_EQ(NativeCodeOf(driver.status()), CudaCode(CUDA_ERROR_NO_DEVICE));
}

using DriverTable = CudaTest;

TEST_F(DriverTable, IsLoadedOnce) {
  ASSERT_OK_AND_ASSIGN(const Driver* first, LoadDriver());
  ASSERT_OK_AND_ASSIGN(const Driver* second, LoadDriver());
  EXPECT_EQ(first, second);
  EXPECT_EQ(CallCount(DriverCall::kInit), 1);
}

TEST_F(DriverTable, IsRefusedToAForkedChild) {
  ASSERT_OK(LoadDriver());
  ExpectPassesInForkedChild([] {
    EXPECT_TRUE(InForkedChild());
    EXPECT_THAT(LoadDriver(), FailsWith(kUnavailable, "forked"));
  });
  EXPECT_FALSE(InForkedChild());
}

TEST_F(DriverTable, AStatusNamesTheCallAndTheErrorAndKeepsTheCode) {
  EXPECT_OK(CudaStatus(RawDriver(), CUDA_SUCCESS, "cuMemMap"));
  const absl::Status status =
      CudaStatus(RawDriver(), CUDA_ERROR_INVALID_VALUE, "cuMemMap");
  EXPECT_THAT(status,
              FailsWith(kDriver, "cuMemMap failed: CUDA_ERROR_INVALID_VALUE"));
  EXPECT_EQ(NativeCodeOf(status), CudaCode(CUDA_ERROR_INVALID_VALUE));
  EXPECT_THAT(CudaStatus(RawDriver(), CUDA_ERROR_OUT_OF_MEMORY, "cuMemCreate"),
              FailsWith(kOutOfMemory));
}

TEST_F(DriverTable, AnErrorWithoutANameIsGivenByNumber) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_THAT(CudaStatus(RawDriver(), static_cast<CUresult>(987), "cuMemMap"),
              FailsWith(kDriver, "CUDA error 987"));
}

}  // namespace
}  // namespace stowage::test
