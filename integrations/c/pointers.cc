// The pointer interface.

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/placement.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/c/streams.h"

namespace {

using stowage::CudaDevice;
using stowage::c::BufferStream;
using stowage::c::FindDevice;
using stowage::c::Guard;
using stowage::c::OpenDevice;

// Freeing a pointer on the wrong device must not start that device.
[[gnu::cold]] absl::Status NoPointersOn(int ordinal, const void* pointer) {
  if (pointer == nullptr) return absl::OkStatus();
  return stowage::MakeError(
      stowage::ErrorKind::kNeverIssued,
      absl::StrFormat("pointer %p is not a live allocation: device %d has none",
                      pointer, ordinal));
}

}  // namespace

void* stowage_malloc(size_t size, int device, CUstream stream) {
  CUdeviceptr pointer = 0;
  Guard([&]() -> absl::Status {
    CudaDevice* home = FindDevice(device);
    if (ABSL_PREDICT_FALSE(home == nullptr)) {
      STOWAGE_ASSIGN_OR_RETURN(home, OpenDevice(device));
    }
    STOWAGE_ASSIGN_OR_RETURN(pointer, home->Malloc(size, stream));
    return absl::OkStatus();
  });
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

void* stowage_malloc_placed(size_t size, int device, CUstream stream,
                            const stowage_placement* placement) {
  CUdeviceptr pointer = 0;
  Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(placement);
    STOWAGE_ASSIGN_OR_RETURN(CudaDevice* const home, OpenDevice(device));
    STOWAGE_ASSIGN_OR_RETURN(
        pointer, home->Malloc(size, stream, stowage::c::FromC(*placement)));
    return absl::OkStatus();
  });
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

void stowage_free(void* ptr, size_t /*size*/, int device, CUstream stream) {
  Guard([&] {
    CudaDevice* home = FindDevice(device);
    if (ABSL_PREDICT_FALSE(home == nullptr)) return NoPointersOn(device, ptr);
    return home->Free(reinterpret_cast<CUdeviceptr>(ptr), stream);
  });
}

stowage_status stowage_record_stream(void* ptr, int device, CUstream stream) {
  return Guard([&] {
    CudaDevice* home = FindDevice(device);
    if (home == nullptr) return NoPointersOn(device, ptr);
    return home->RecordStream(reinterpret_cast<CUdeviceptr>(ptr), stream);
  });
}

void* stowage_malloc_sync(size_t size, int device) {
  CUdeviceptr ready = 0;
  Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const auto* own, BufferStream(device));
    CudaDevice& home = *FindDevice(device);
    STOWAGE_ASSIGN_OR_RETURN(const CUdeviceptr pointer,
                             home.Malloc(size, own->handle()));
    absl::Status waited = stowage::c::WaitFor(*own);
    if (waited.ok()) {
      ready = pointer;
    } else {
      home.Free(pointer, own->handle()).IgnoreError();
    }
    return waited;
  });
  return reinterpret_cast<void*>(ready);  // NOLINT(performance-no-int-to-ptr)
}

stowage_status stowage_free_sync(void* ptr, int device) {
  return Guard([&]() -> absl::Status {
    CudaDevice* home = FindDevice(device);
    if (home == nullptr || ptr == nullptr) return NoPointersOn(device, ptr);
    if (stowage::InForkedChild()) return absl::OkStatus();
    STOWAGE_ASSIGN_OR_RETURN(const auto* own, BufferStream(device));
    STOWAGE_RETURN_IF_ERROR(stowage::DrainContext(home->context()));
    return home->Free(reinterpret_cast<CUdeviceptr>(ptr), own->handle());
  });
}
