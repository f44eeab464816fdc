#ifndef STOWAGE_CUDA_BACKEND_BINDING_RING_H_
#define STOWAGE_CUDA_BACKEND_BINDING_RING_H_

#include <cuda.h>

#include <array>

#include "stowage/runtime/compute_storage.h"

namespace stowage {

// cuLaunchKernel takes the address of each argument, so every resolved pointer
// needs a place that stays put. Generations take the places in turn.
class BindingRing {
 public:
  void Bind(StorageResource& resource) {
    CUdeviceptr& slot = slots_[resource.binding.generation % kBindingRingSize];
    slot = resource.pointer;
    resource.binding.slot = &slot;
  }

  // Whether this ring made the binding, however long ago.
  bool Made(const Binding& binding) const {
    return binding.slot == &slots_[binding.generation % kBindingRingSize];
  }

 private:
  std::array<CUdeviceptr, kBindingRingSize> slots_{};
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_BINDING_RING_H_
