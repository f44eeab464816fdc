// Getting a storage onto memory that another process can map.

#ifndef STOWAGE_INTEGRATIONS_TORCH_SHARING_H_
#define STOWAGE_INTEGRATIONS_TORCH_SHARING_H_

#include <c10/core/StorageImpl.h>
#include <c10/cuda/CUDAGuard.h>

#include <mutex>
#include <utility>

#include "stowage/integrations/torch/tensor_memory.h"

namespace stowage::torch {

inline void CheckMovable(TensorMemory& memory, const Block& block) {
  TORCH_CHECK(!block.sleeps,
              "this tensor is in a sleep group, so it cannot be shared with "
              "another process. Send a clone made outside the group.");
  TORCH_CHECK(!memory.private_pools.GraphMayUse(block),
              "sharing this tensor would move it, and a CUDA graph that was "
              "captured while it lived may use its address. Call "
              "share_memory_() on it before the capture, or send a clone.");
}

// Returns the block of a storage that is not empty. The first call moves the
// bytes to a shareable buffer, unless they were allocated in one.
inline Block MakeShareable(TensorMemory& memory, c10::StorageImpl& storage) {
  // Threads may send one storage at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // This ends a lazy clone's sharing of the bytes.
  const c10::DataPtr& data = storage.mutable_data_ptr();
  TORCH_CHECK(TensorMemory::Owns(data),
              "this tensor cannot be shared with another process, since its "
              "memory came from one, or from another library. Send a clone.");
  Block old = memory.books.Find(data.get());
  if (old.share_id != 0) return old;
  CheckMovable(memory, old);

  const c10::cuda::CUDAGuard guard(old.device);
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  Block request = Block::On(stream, old.size);
  // The streams that were recorded on the old block may use this one too.
  request.awaited_devices = old.awaited_devices;
  request.awaited_devices.set(old.device);
  const stowage_placement shareable{.shareable = 1};
  c10::DataPtr fresh = TensorMemory::Own(
      memory.Malloc(std::move(request), &shareable), old.device);
  // Any stream may have written the old bytes, and any may read the new.
  Check(stowage_device_wait(old.device));
  C10_CUDA_CHECK(cudaMemcpyAsync(fresh.get(), data.get(), storage.nbytes(),
                                 cudaMemcpyDeviceToDevice, stream));
  Check(stowage_device_wait(old.device));
  Block block = memory.books.Find(fresh.get());
  storage.set_data_ptr_noswap(std::move(fresh));
  return block;
}

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_SHARING_H_
