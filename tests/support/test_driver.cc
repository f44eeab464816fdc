#include "stowage/tests/support/test_driver.h"

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/support/driver_spy.h"

namespace stowage::test {
namespace {

absl::StatusOr<DriverEntryPoint> ChosenEntryPoint() {
  if (OnRealGpu()) return OpenDriverLibrary(kDriverLibrary);
  return &fake::GetProcAddress;
}

const absl::StatusOr<Driver>& ChosenDriver() {
  static const auto* const driver = [] {
    const absl::StatusOr<DriverEntryPoint> entry_point = ChosenEntryPoint();
    return new absl::StatusOr<Driver>(
        entry_point.ok() ? ResolveDriver(*entry_point) : entry_point.status());
  }();
  return *driver;
}

}  // namespace

void InstallTestDriver() {
  if (OnRealGpu()) {
    // Otherwise a closed gate can hold up more than its own stream: loading a
    // kernel waits for running ones, and streams share eight hardware queues.
    setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/1);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  }
  const absl::StatusOr<DriverEntryPoint> entry_point = ChosenEntryPoint();
  if (entry_point.ok()) SetDriverEntryPointForTesting(SpyOn(*entry_point));
}

bool OnRealGpu() {
  static const bool real = [] {
    const char* const setting = std::getenv("STOWAGE_TEST_DRIVER");
    const std::string_view name = setting != nullptr ? setting : "fake";
    if (name != "fake" && name != "real") {
      std::cerr << "STOWAGE_TEST_DRIVER is \"" << name
                << "\"; it must be \"fake\" or \"real\"\n";
      std::exit(EXIT_FAILURE);
    }
    return name == "real";
  }();
  return real;
}

absl::Status TestDriverStatus() { return ChosenDriver().status(); }

const Driver& RawDriver() { return ChosenDriver().value(); }

int DeviceCount() {
  int count = 0;
  EXPECT_CUDA(RawDriver().DeviceGetCount(&count));
  return count;
}

CUcontext RawContext(int device) {
  static auto* const contexts =
      new std::vector<std::atomic<CUcontext>>(DeviceCount());
  CUcontext context = contexts->at(device);
  if (context == nullptr) {
    EXPECT_CUDA(RawDriver().DevicePrimaryCtxRetain(&context, device));
    contexts->at(device) = context;
  }
  return context;
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  EXPECT_CUDA(RawDriver().CtxGetCurrent(&context));
  return context;
}

OnDevice::OnDevice(int device) {
  RawDriver().CtxPushCurrent(RawContext(device));
}

OnDevice::~OnDevice() {
  CUcontext popped = nullptr;
  RawDriver().CtxPopCurrent(&popped);
}

}  // namespace stowage::test
