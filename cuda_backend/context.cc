#include "stowage/cuda_backend/context.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

// One per device, so that devices can start side by side.
struct Slot {
  std::mutex creation;
  void* pinned_byte = nullptr;
  std::atomic<const Context*> context = nullptr;
};

// Null until the devices have been counted. Never freed, so that contexts can
// be used from static destructors.
constinit std::atomic<std::vector<Slot>*> all_slots = nullptr;

bool HasDevice(const std::vector<Slot>& slots, int device) {
  return device >= 0 && device < std::ssize(slots);
}

}  // namespace

absl::StatusOr<int> Context::DeviceCount() {
  STOWAGE_ASSIGN_OR_RETURN(const Driver* driver, LoadDriver());
  if (all_slots.load() == nullptr) {
    int count = 0;
    STOWAGE_RETURN_IF_ERROR(CudaStatus(*driver, driver->DeviceGetCount(&count),
                                       "cuDeviceGetCount"));
    static auto* const slots = new std::vector<Slot>(count);
    all_slots = slots;
  }
  return static_cast<int>(all_slots.load()->size());
}

absl::StatusOr<const Context*> Context::Get(int device) {
  STOWAGE_ASSIGN_OR_RETURN(const int count, DeviceCount());
  std::vector<Slot>& slots = *all_slots;
  if (!HasDevice(slots, device)) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        absl::StrCat("there is no CUDA device ", device, ": this process sees ",
                     count, ", numbered from 0"));
  }
  Slot& slot = slots[device];
  if (const Context* context = slot.context) return context;

  const std::lock_guard lock(slot.creation);
  if (slot.context == nullptr) {
    const Driver& driver = **LoadDriver();
    CUdevice cuda_device = 0;
    STOWAGE_RETURN_IF_ERROR(CudaStatus(
        driver, driver.DeviceGet(&cuda_device, device), "cuDeviceGet"));
    CUcontext handle = nullptr;
    STOWAGE_RETURN_IF_ERROR(
        CudaStatus(driver, driver.DevicePrimaryCtxRetain(&handle, cuda_device),
                   "cuDevicePrimaryCtxRetain"));
    std::unique_ptr<const Context> context(new Context(driver, device, handle));
    // While this byte lives, a drain finds its own in the same page, and takes
    // microseconds where pinning a page would take a millisecond.
    STOWAGE_RETURN_IF_ERROR(CallDriver(*context, "cuMemHostAlloc", [&] {
      return driver.MemHostAlloc(&slot.pinned_byte, 1, 0);
    }));
    slot.context = context.release();
  }
  return slot.context.load();
}

bool Context::Exists(int device) {
  const std::vector<Slot>* slots = all_slots;
  return slots != nullptr && HasDevice(*slots, device) &&
         (*slots)[device].context != nullptr;
}

ScopedContext::ScopedContext(const Context& context)
    : driver_(context.driver()) {
  if (InForkedChild()) {
    status_ = ForkedChildError();
    return;
  }
  CUcontext current = nullptr;
  status_ =
      CudaStatus(driver_, driver_.CtxGetCurrent(&current), "cuCtxGetCurrent");
  if (!status_.ok() || current == context.handle()) return;
  status_ = CudaStatus(driver_, driver_.CtxPushCurrent(context.handle()),
                       "cuCtxPushCurrent");
  pushed_ = status_.ok();
}

ScopedContext::~ScopedContext() {
  // A pop after a successful push fails only when the process is exiting.
  CUcontext popped = nullptr;
  if (pushed_) driver_.CtxPopCurrent(&popped);
}

RelaxedCaptureMode::RelaxedCaptureMode(const Driver& driver)
    : driver_(driver),
      status_(InForkedChild()
                  ? ForkedChildError()
                  : CudaStatus(
                        driver,
                        driver.ThreadExchangeStreamCaptureMode(&callers_mode_),
                        "cuThreadExchangeStreamCaptureMode")) {}

RelaxedCaptureMode::~RelaxedCaptureMode() {
  if (status_.ok()) driver_.ThreadExchangeStreamCaptureMode(&callers_mode_);
}

absl::Status RunOnOwnStream(
    const Context& context,
    const std::function<absl::Status(CUstream)>& queue) {
  const ScopedContext current(context);
  STOWAGE_RETURN_IF_ERROR(current.status());
  const Driver& driver = context.driver();
  const RelaxedCaptureMode relaxed(driver);
  STOWAGE_RETURN_IF_ERROR(relaxed.status());
  CUstream stream = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                 "cuStreamCreate"));
  absl::Status status = queue(stream);
  // After a failure the caller may unmap what the work touches.
  status.Update(Insist([&] {
    return CudaStatus(driver, driver.StreamSynchronize(stream),
                      "cuStreamSynchronize");
  }));
  Insist([&] {
    return CudaStatus(driver, driver.StreamDestroy(stream), "cuStreamDestroy");
  }).IgnoreError();
  return status;
}

}  // namespace stowage
