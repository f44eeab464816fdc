#include "stowage/cuda_backend/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

std::atomic<DriverEntryPoint> entry_point_for_testing = nullptr;

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status TooOld(const std::string& evidence) {
  return MakeError(
      ErrorKind::kUnavailable,
      absl::StrCat("the CUDA driver is too old: ", evidence, "; CUDA ",
                   VersionText(kMinimumDriverVersion), " or newer is needed"));
}

// Leaves `function` null if the driver lacks it, which the driver may report as
// a success.
template <typename Function>
void Resolve(DriverEntryPoint entry_point, const char* name, int version,
             Function& function) {
  void* address = nullptr;
  CUdriverProcAddressQueryResult found;
  if (entry_point(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                  &found) == CUDA_SUCCESS) {
    function = reinterpret_cast<Function>(address);
  }
}

absl::StatusOr<Driver> LoadOnce() {
  absl::StatusOr<DriverEntryPoint> entry_point = entry_point_for_testing.load();
  if (*entry_point == nullptr) entry_point = OpenDriverLibrary(kDriverLibrary);
  if (!entry_point.ok()) return entry_point.status();
  pthread_atfork(nullptr, nullptr,
                 [] { driver_internal::in_forked_child = true; });
  return ResolveDriver(*entry_point);
}

}  // namespace

namespace driver_internal {

constinit std::atomic<bool> in_forked_child = false;

absl::Status CallFailed(const Driver& driver, CUresult result,
                        const char* call) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver.GetErrorName(result, &name);
  driver.GetErrorString(result, &meaning);
  return MakeError(
      result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::kOutOfMemory
                                         : ErrorKind::kDriver,
      name != nullptr && meaning != nullptr
          ? absl::StrCat(call, " failed: ", name, " (", meaning, ")")
          : absl::StrCat(call, " failed: CUDA error ", result),
      NativeCode{NativeCode::Domain::kCuda, result});
}

}  // namespace driver_internal

absl::StatusOr<const Driver*> LoadDriver() {
  if (InForkedChild()) return ForkedChildError();
  static const auto* const driver = new absl::StatusOr<Driver>(LoadOnce());
  if (!driver->ok()) return driver->status();
  return &**driver;
}

absl::Status ForkedChildError() {
  return MakeError(ErrorKind::kUnavailable,
                   "CUDA cannot be used in a process forked after the driver "
                   "was loaded: fork before the first use, or exec");
}

absl::StatusOr<DriverEntryPoint> OpenDriverLibrary(const char* library) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return MakeError(ErrorKind::kUnavailable,
                     absl::StrCat("no CUDA driver was found: ", dlerror()));
  }
  void* const entry_point = dlsym(handle, "cuGetProcAddress_v2");
  if (entry_point == nullptr) {
    return TooOld(absl::StrCat(library, " has no cuGetProcAddress_v2"));
  }
  return reinterpret_cast<DriverEntryPoint>(entry_point);
}

absl::StatusOr<Driver> ResolveDriver(DriverEntryPoint entry_point) {
  Driver driver;
  const char* missing = nullptr;
#define STOWAGE_RESOLVE(name, version)                    \
  Resolve(entry_point, "cu" #name, version, driver.name); \
  if (driver.name == nullptr) missing = "cu" #name;
  STOWAGE_DRIVER_SYMBOLS(STOWAGE_RESOLVE)
#undef STOWAGE_RESOLVE

  int version = 0;
  if (driver.DriverGetVersion != nullptr &&
      driver.DriverGetVersion(&version) == CUDA_SUCCESS &&
      version < kMinimumDriverVersion) {
    return TooOld(absl::StrCat("it supports CUDA ", VersionText(version)));
  }
  if (missing != nullptr) return TooOld(absl::StrCat("it has no ", missing));

  const CUresult result = driver.Init(0);
  if (result != CUDA_SUCCESS) {
    return MakeError(
        ErrorKind::kUnavailable,
        absl::StrCat("the CUDA driver did not start: ",
                     CudaStatus(driver, result, "cuInit").message()),
        NativeCode{NativeCode::Domain::kCuda, result});
  }
  return driver;
}

void SetDriverEntryPointForTesting(DriverEntryPoint entry_point) {
  entry_point_for_testing = entry_point;
}

}  // namespace stowage
