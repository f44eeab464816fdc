// The `with` blocks of stowage.torch that say where a thread's tensors go.

#ifndef STOWAGE_INTEGRATIONS_TORCH_PLACEMENTS_H_
#define STOWAGE_INTEGRATIONS_TORCH_PLACEMENTS_H_

#include <atomic>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/block.h"

namespace stowage::torch {

// A thread's blocks nest, and the innermost one for a device decides.
class Placements {
 public:
  static constexpr int kEveryDevice = -1;

  static void Enter(int device, const stowage_placement& placement) {
    stack_.push_back({device, placement});
    ++entered_;
  }

  static void Leave() {
    if (stack_.empty()) return;
    stack_.pop_back();
    --entered_;
  }

  // Null outside any block for the device. Good until this thread next enters.
  static const stowage_placement* Current(DeviceIndex device) {
    if (C10_LIKELY(entered_.load(std::memory_order_relaxed) == 0)) {
      return nullptr;
    }
    for (auto it = stack_.rbegin(); it != stack_.rend(); ++it) {
      if (it->device == device || it->device == kEveryDevice) {
        return &it->placement;
      }
    }
    return nullptr;
  }

 private:
  struct Entry {
    int device;
    stowage_placement placement;
  };

  static inline thread_local std::vector<Entry> stack_;
  // By all threads. Spares the usual allocation a look at thread-local storage.
  static inline std::atomic<int> entered_{0};
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_PLACEMENTS_H_
