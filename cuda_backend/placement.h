#ifndef STOWAGE_CUDA_BACKEND_PLACEMENT_H_
#define STOWAGE_CUDA_BACKEND_PLACEMENT_H_

#include <cstdint>
#include <memory>
#include <utility>

namespace stowage {

class Annex;
class CudaDevice;

// What a device needs to know of a SleepGroup to place a buffer in it.
class GroupPlace {
 protected:
  friend class CudaDevice;

  GroupPlace(std::shared_ptr<CudaDevice> device, Annex& annex)
      : device_(std::move(device)), annex_(annex) {}
  ~GroupPlace() = default;

  const std::shared_ptr<CudaDevice> device_;
  Annex& annex_;
};

// What a device buffer must be declared for when it is allocated. Such a buffer
// gets pages apart from the rest, which takes driver calls, and is ordinary in
// every other way. It needs virtual memory, and fails with kUnavailable on the
// driver's pool.
struct Placement {
  // CudaStorage::Resize can take the buffer to any size up to this. Only
  // addresses are set aside. For handles only; 0 means a fixed size.
  uint64_t max_size = 0;
  // The buffer sleeps and wakes with this SleepGroup of its device.
  const GroupPlace* group = nullptr;
  // The buffer can be exported to another process. It then takes a multiple of
  // 2 MiB, and can neither grow nor sleep.
  bool shareable = false;

  bool IsOrdinary() const {
    return max_size == 0 && group == nullptr && !shareable;
  }
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_PLACEMENT_H_
