// The fake driver as a libcuda.so.1, for tests in Python.

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/support/kernel_code.h"

// Needs no GIL. Null in a program that is not Python.
extern "C" [[gnu::weak, gnu::visibility("default")]] int PyGILState_Check();

namespace {

// Indexed by whether the caller held the GIL.
std::atomic<int> waits[2];

template <typename Handle>
void CountWaits(void*& function) {
  static const auto wait = reinterpret_cast<CUresult (*)(Handle)>(function);
  function = reinterpret_cast<void*>(+[](Handle handle) {
    ++waits[PyGILState_Check != nullptr ? PyGILState_Check() : 0];
    return wait(handle);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

CUresult cuGetProcAddress_v2(const char* symbol, void** function, int version,
                             cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  static std::once_flag kernels;
  std::call_once(kernels, stowage::test::DefineFakeKernels);
  const CUresult result =
      stowage::fake::GetProcAddress(symbol, function, version, flags, status);
  const std::string_view name = symbol;
  // It is how Stowage waits for a whole device.
  if (name == "cuMemFreeHost") CountWaits<void*>(*function);
  if (name == "cuStreamSynchronize") CountWaits<CUstream>(*function);
  if (name == "cuEventSynchronize") CountWaits<CUevent>(*function);
  return result;
}

// Since the last call.
int FakeTakeWaits(int with_gil) { return waits[with_gil].exchange(0); }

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
