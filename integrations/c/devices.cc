// The functions that take a device's number, the pointer interface among them.

#include "stowage/integrations/c/devices.h"

#include <array>
#include <atomic>
#include <memory>

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/stowage.h"

struct stowage_graph_group {
  std::shared_ptr<stowage::GraphGroup> shared;
};

namespace stowage::c {
namespace {

// Lets the hot paths find their device without a lock.
constinit std::array<std::atomic<CudaDevice*>, 1024> open_devices{};

CudaDevice* FindDevice(int ordinal) {
  const auto index = static_cast<size_t>(ordinal);
  return index < open_devices.size()
             ? open_devices[index].load(std::memory_order_acquire)
             : nullptr;
}

// Freeing a pointer on the wrong device must not start that device.
absl::Status NoPointersOn(int ordinal, const void* pointer) {
  if (pointer == nullptr) return absl::OkStatus();
  return MakeError(
      ErrorKind::kNeverIssued,
      absl::StrFormat("pointer %p is not a live allocation: device %d has none",
                      pointer, ordinal));
}

}  // namespace

absl::StatusOr<CudaDevice*> OpenDevice(int ordinal) {
  if (CudaDevice* device = FindDevice(ordinal)) return device;
  STOWAGE_ASSIGN_OR_RETURN(const auto device, CudaDevice::Get(ordinal));
  open_devices.at(ordinal) = device.get();
  return device.get();
}

CudaDevice* DeviceOf(const MemoryPool* pool) {
  for (CudaDevice* device : open_devices) {
    if (device != nullptr && &device->pool() == pool) return device;
  }
  return nullptr;
}

}  // namespace stowage::c

using stowage::CudaDevice;
using stowage::c::FindDevice;
using stowage::c::Guard;
using stowage::c::NoPointersOn;
using stowage::c::OpenDevice;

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

void stowage_empty_cache() {
  for (CudaDevice* device : stowage::c::open_devices) {
    if (device != nullptr) Guard([&] { return device->pool().Trim(); });
  }
}

stowage_status stowage_device_count(int* count) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(count);
    STOWAGE_ASSIGN_OR_RETURN(*count, stowage::Context::DeviceCount());
    return absl::OkStatus();
  });
}

stowage_status stowage_enable_peer_access(int device, int peer) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(CudaDevice* const home, OpenDevice(device));
    return home->EnablePeerAccess(peer);
  });
}

stowage_status stowage_graph_group_create(stowage_graph_group** group) {
  return Guard([&] {
    STOWAGE_REQUIRE(group);
    *group = new stowage_graph_group{CudaDevice::NewGraphGroup()};
    return absl::OkStatus();
  });
}

void stowage_graph_group_destroy(stowage_graph_group* group) { delete group; }

stowage_status stowage_set_graph_group(int device, CUstream stream,
                                       stowage_graph_group* group) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(CudaDevice* const home, OpenDevice(device));
    return home->SetGraphGroup(stream,
                               group != nullptr ? group->shared : nullptr);
  });
}
