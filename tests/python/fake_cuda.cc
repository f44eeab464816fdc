// The fake driver as a libcuda.so.1, for tests in Python.

#include <mutex>
#include <string>

#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/support/kernel_code.h"

#pragma GCC visibility push(default)
extern "C" {

CUresult cuGetProcAddress_v2(const char* symbol, void** function, int version,
                             cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  static std::once_flag kernels;
  std::call_once(kernels, stowage::test::DefineFakeKernels);
  return stowage::fake::GetProcAddress(symbol, function, version, flags,
                                       status);
}

void FakeStall(CUstream stream) { stowage::fake::SetStalled(stream, true); }

// Runs all queued work, and returns the violations since the last call.
const char* FakeFinish() {
  stowage::fake::FinishAllWork();
  static std::string text;
  text.clear();
  for (const auto& violation : stowage::fake::TakeViolations()) {
    text += violation + "\n";
  }
  return text.c_str();
}

}  // extern "C"
#pragma GCC visibility pop
