// The functions that take a device's number, apart from those on pointers.

#include "stowage/integrations/c/devices.h"

#include <memory>

#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/stowage.h"

struct stowage_graph_group {
  std::shared_ptr<stowage::GraphGroup> shared;
};

namespace stowage::c {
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
using stowage::c::Guard;
using stowage::c::OpenDevice;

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

stowage_status stowage_device_wait(int device) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const auto* context,
                             stowage::Context::Get(device));
    return DrainContext(*context);
  });
}

stowage_status stowage_check_writes(int device) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(CudaDevice* const home, OpenDevice(device));
    return home->CheckWrites();
  });
}

stowage_status stowage_is_checked(int device, int* checked) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(checked);
    STOWAGE_ASSIGN_OR_RETURN(CudaDevice* const home, OpenDevice(device));
    *checked = home->in_checked_mode() ? 1 : 0;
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
