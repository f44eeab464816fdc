// Start-up, error names, devices and contexts.

#include <array>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "absl/strings/str_format.h"
#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

#define STOWAGE_NAMED(result) std::pair<CUresult, const char*>(result, #result)
constexpr std::array kResultNames = {
    STOWAGE_NAMED(CUDA_SUCCESS),
    STOWAGE_NAMED(CUDA_ERROR_INVALID_VALUE),
    STOWAGE_NAMED(CUDA_ERROR_OUT_OF_MEMORY),
    STOWAGE_NAMED(CUDA_ERROR_NOT_INITIALIZED),
    STOWAGE_NAMED(CUDA_ERROR_DEINITIALIZED),
    STOWAGE_NAMED(CUDA_ERROR_NO_DEVICE),
    STOWAGE_NAMED(CUDA_ERROR_INVALID_DEVICE),
    STOWAGE_NAMED(CUDA_ERROR_INVALID_CONTEXT),
    STOWAGE_NAMED(CUDA_ERROR_OPERATING_SYSTEM),
    STOWAGE_NAMED(CUDA_ERROR_INVALID_HANDLE),
    STOWAGE_NAMED(CUDA_ERROR_ILLEGAL_STATE),
    STOWAGE_NAMED(CUDA_ERROR_NOT_FOUND),
    STOWAGE_NAMED(CUDA_ERROR_NOT_READY),
    STOWAGE_NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
    STOWAGE_NAMED(CUDA_ERROR_LAUNCH_FAILED),
    STOWAGE_NAMED(CUDA_ERROR_NOT_PERMITTED),
    STOWAGE_NAMED(CUDA_ERROR_NOT_SUPPORTED),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
    STOWAGE_NAMED(CUDA_ERROR_CAPTURED_EVENT),
    STOWAGE_NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
    STOWAGE_NAMED(CUDA_ERROR_UNKNOWN),
};
#undef STOWAGE_NAMED

CUresult CheckDevice(CUdevice device) {
  return IsDevice(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

CUresult calls::Init(unsigned int flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  // Like the real driver, it shuts down before older static objects are
  // destroyed.
  if (!std::exchange(state().initialized, true)) {
    std::atexit([] {
      const std::lock_guard lock(state().mutex);
      state().exiting = true;
    });
  }
  return CUDA_SUCCESS;
}

CUresult calls::DriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult calls::GetErrorName(CUresult result, const char** name) {
  *name = nullptr;
  for (const auto& [known, known_name] : kResultNames) {
    if (known == result) *name = known_name;
  }
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult calls::GetErrorString(CUresult result, const char** text) {
  STOWAGE_FAKE_TRY(GetErrorName(result, text));
  *text = "reported by the fake driver";
  return CUDA_SUCCESS;
}

CUresult calls::DeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CheckDevice(ordinal);
}

CUresult calls::DeviceGetCount(int* count) {
  *count = kDeviceCount;
  return CUDA_SUCCESS;
}

CUresult calls::DeviceGetName(char* name, int capacity, CUdevice device) {
  absl::SNPrintF(name, capacity, "Fake GPU %d", device);
  return CheckDevice(device);
}

CUresult calls::DeviceGetUuid(CUuuid* uuid, CUdevice device) {
  absl::SNPrintF(uuid->bytes, sizeof(uuid->bytes), "fake device %03d", device);
  return CheckDevice(device);
}

CUresult calls::DeviceGetAttribute(int* value, CUdevice_attribute attribute,
                                   CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      *value = 1;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 9;
      break;
    default:
      *value = 0;
  }
  return CheckDevice(device);
}

CUresult calls::DeviceTotalMem(size_t* bytes, CUdevice device) {
  STOWAGE_FAKE_TRY(CheckDevice(device));
  *bytes = state().cards[device].total;
  return CUDA_SUCCESS;
}

CUresult calls::DeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  STOWAGE_FAKE_TRY(CheckDevice(device));
  *can = device != peer ? 1 : 0;
  return CheckDevice(peer);
}

CUresult calls::DevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  STOWAGE_FAKE_TRY(CheckDevice(device));
  *context = ContextOf(device);
  return CUDA_SUCCESS;
}

CUresult calls::CtxGetCurrent(CUcontext* context) {
  const ThreadState& thread = ThisThread();
  *context = thread.context_count == 0
                 ? nullptr
                 : thread.contexts[thread.context_count - 1];
  return CUDA_SUCCESS;
}

CUresult calls::CtxPushCurrent(CUcontext context) {
  ThreadState& thread = ThisThread();
  if (!DeviceOf(context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (thread.context_count == thread.contexts.size()) {
    return Misuse(CUDA_ERROR_OUT_OF_MEMORY, "contexts are pushed, not popped");
  }
  thread.contexts[thread.context_count++] = context;
  return CUDA_SUCCESS;
}

CUresult calls::CtxPopCurrent(CUcontext* context) {
  ThreadState& thread = ThisThread();
  if (thread.context_count == 0) return CUDA_ERROR_INVALID_CONTEXT;
  --thread.context_count;
  if (context != nullptr) *context = thread.contexts[thread.context_count];
  return CUDA_SUCCESS;
}

CUresult calls::CtxGetDevice(CUdevice* device) {
  return CurrentDevice(*device);
}

CUresult calls::CtxSynchronize() {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  STOWAGE_FAKE_TRY(CheckWholeContextCall(device));
  return HostWait(state().scheduler.UnfinishedWork(device));
}

}  // namespace stowage::fake
