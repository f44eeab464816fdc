// The CUDA driver as a table of function pointers.
//
// Nothing links against libcuda: it is opened at first use, so a program that
// embeds Stowage starts on a machine without a GPU, and tests can put a fake
// behind the same table.

#ifndef STOWAGE_CUDA_BACKEND_DRIVER_H_
#define STOWAGE_CUDA_BACKEND_DRIVER_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Every driver function in use, as X(name without "cu", version). The driver
// hands out a different signature for a newer version number, so the one number
// picks both the member's type and the function that is asked for.
#define STOWAGE_DRIVER_SYMBOLS(X)                \
  X(Init, 2000)                                  \
  X(DriverGetVersion, 2020)                      \
  X(GetErrorName, 6000)                          \
  X(GetErrorString, 6000)                        \
  X(DeviceGet, 2000)                             \
  X(DeviceGetCount, 2000)                        \
  X(DeviceGetName, 2000)                         \
  X(DeviceGetUuid, 11040)                        \
  X(DeviceGetAttribute, 2000)                    \
  X(DeviceTotalMem, 3020)                        \
  X(DeviceCanAccessPeer, 4000)                   \
  X(DevicePrimaryCtxRetain, 7000)                \
  X(CtxGetCurrent, 4000)                         \
  X(CtxPushCurrent, 4000)                        \
  X(CtxPopCurrent, 4000)                         \
  X(CtxGetDevice, 2000)                          \
  X(CtxSynchronize, 2000)                        \
  X(MemGetInfo, 3020)                            \
  X(MemGetAllocationGranularity, 10020)          \
  X(MemAddressReserve, 10020)                    \
  X(MemAddressFree, 10020)                       \
  X(MemCreate, 10020)                            \
  X(MemRelease, 10020)                           \
  X(MemMap, 10020)                               \
  X(MemUnmap, 10020)                             \
  X(MemSetAccess, 10020)                         \
  X(MemExportToShareableHandle, 10020)           \
  X(MemImportFromShareableHandle, 10020)         \
  X(MemGetAllocationPropertiesFromHandle, 10020) \
  X(MemPoolCreate, 11020)                        \
  X(MemPoolDestroy, 11020)                       \
  X(MemPoolSetAttribute, 11020)                  \
  X(MemPoolGetAttribute, 11020)                  \
  X(MemPoolSetAccess, 11020)                     \
  X(MemPoolTrimTo, 11020)                        \
  X(MemAllocFromPoolAsync, 11020)                \
  X(MemFreeAsync, 11020)                         \
  X(MemAlloc, 3020)                              \
  X(MemFree, 3020)                               \
  X(MemHostAlloc, 2020)                          \
  X(MemFreeHost, 2000)                           \
  X(MemHostRegister, 6050)                       \
  X(MemHostUnregister, 4000)                     \
  X(PointerGetAttributes, 7000)                  \
  X(Memcpy2DAsync, 3020)                         \
  X(MemcpyHtoDAsync, 3020)                       \
  X(MemcpyDtoHAsync, 3020)                       \
  X(MemcpyDtoDAsync, 3020)                       \
  X(MemcpyPeerAsync, 4000)                       \
  X(MemsetD8Async, 3020)                         \
  X(StreamCreate, 2000)                          \
  X(StreamDestroy, 4000)                         \
  X(StreamSynchronize, 2000)                     \
  X(StreamQuery, 2000)                           \
  X(StreamWaitEvent, 3020)                       \
  X(StreamAddCallback, 5000)                     \
  X(StreamGetId, 12000)                          \
  X(StreamGetCtx, 9020)                          \
  X(StreamIsCapturing, 10000)                    \
  X(StreamGetCaptureInfo, 11030)                 \
  X(StreamBeginCapture, 10010)                   \
  X(StreamEndCapture, 10000)                     \
  X(ThreadExchangeStreamCaptureMode, 10010)      \
  X(EventCreate, 2000)                           \
  X(EventDestroy, 4000)                          \
  X(EventRecord, 2000)                           \
  X(EventQuery, 2000)                            \
  X(EventSynchronize, 2000)                      \
  X(UserObjectCreate, 11030)                     \
  X(UserObjectRelease, 11030)                    \
  X(GraphRetainUserObject, 11030)                \
  X(GraphInstantiateWithFlags, 11040)            \
  X(GraphLaunch, 10000)                          \
  X(GraphDestroy, 10000)                         \
  X(GraphExecDestroy, 10000)                     \
  X(ModuleLoadData, 2000)                        \
  X(ModuleUnload, 2000)                          \
  X(ModuleGetFunction, 2000)                     \
  X(LaunchKernel, 4000)

namespace stowage {

// `driver.MemCreate(...)` is `cuMemCreate(...)`. No member is null. A null
// stream means the legacy default stream.
struct Driver {
#define STOWAGE_DRIVER_MEMBER(name, version) \
  PFN_cu##name##_v##version name = nullptr;
  STOWAGE_DRIVER_SYMBOLS(STOWAGE_DRIVER_MEMBER)
#undef STOWAGE_DRIVER_MEMBER
};

// CUDA 12.0, as cuDriverGetVersion writes it.
inline constexpr int kMinimumDriverVersion = 12000;

// The process's initialised driver. The first call loads it, and it is never
// unloaded, so it may be used from static destructors. Thread-safe.
//
// Fails when the driver is missing, too old or finds no device, and in a
// process forked after the driver was loaded.
absl::StatusOr<const Driver*> LoadDriver();

namespace driver_internal {
extern std::atomic<bool> in_forked_child;
absl::Status CallFailed(const Driver& driver, CUresult result,
                        const char* call);
}  // namespace driver_internal

// Whether this process was forked from one that had loaded the driver. Such a
// child must make no driver call, even for objects of its own, which is what
// ProcessMark cannot tell. Costs one load.
inline bool InForkedChild() {
  return driver_internal::in_forked_child.load(std::memory_order_relaxed);
}

// The error that a forked child gets in place of a driver call.
absl::Status ForkedChildError();

// The result of the driver function named `call` as a status, which names the
// CUDA error and keeps its code.
inline absl::Status CudaStatus(const Driver& driver, CUresult result,
                               const char* call) {
  if (result == CUDA_SUCCESS) [[likely]] {
    return absl::OkStatus();
  }
  return driver_internal::CallFailed(driver, result, call);
}

// The steps of LoadDriver, for tests.

using DriverEntryPoint = PFN_cuGetProcAddress_v12000;

inline constexpr char kDriverLibrary[] = "libcuda.so.1";

// Opens `library` for good and finds its cuGetProcAddress.
absl::StatusOr<DriverEntryPoint> OpenDriverLibrary(const char* library);

// Checks the driver's version, fills a table and calls cuInit.
absl::StatusOr<Driver> ResolveDriver(DriverEntryPoint entry_point);

// Makes LoadDriver use `entry_point` in place of kDriverLibrary's. Has no
// effect after the first LoadDriver.
void SetDriverEntryPointForTesting(DriverEntryPoint entry_point);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DRIVER_H_
