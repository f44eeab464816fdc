// What the adapter knows of one allocation, and the terms that its files share.

#ifndef STOWAGE_INTEGRATIONS_TORCH_BLOCK_H_
#define STOWAGE_INTEGRATIONS_TORCH_BLOCK_H_

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <memory>
#include <utility>

#include "stowage/integrations/c/stowage.h"

namespace stowage::torch {

namespace api = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;

inline void Check(stowage_status status) {
  TORCH_CHECK(status == STOWAGE_OK, "Stowage: ", stowage_last_error().message);
}

// To PyTorch's own unit, so that its figures read as usual.
inline size_t Rounded(size_t size) {
  constexpr size_t kUnit = 512;
  return std::max(size, (size + kUnit - 1) / kUnit * kUnit);
}

// The memory of CUDA graphs, or of a torch.cuda.MemPool.
struct PrivatePool {
  // `group` may be null.
  PrivatePool(DeviceIndex device, MempoolId_t id, stowage_sleep_group* group)
      : device(device), id(std::move(id)), sleeps(group != nullptr) {
    Check(sleeps ? stowage_graph_heap_create_in(group, &heap)
                 : stowage_graph_heap_create(device, &heap));
  }
  ~PrivatePool() { stowage_graph_heap_destroy(heap); }
  PrivatePool(const PrivatePool&) = delete;
  PrivatePool& operator=(const PrivatePool&) = delete;

  const DeviceIndex device;
  const MempoolId_t id;
  const bool sleeps;
  stowage_graph_heap* heap = nullptr;
};

struct Block {
  static Block On(c10::cuda::CUDAStream stream, size_t size) {
    // The id of an external stream is its address. Of PyTorch's own streams,
    // the default one has id 0 and the others odd ids.
    return {size, stream, stream.device_index(),
            stream.id() == 0 || stream.id() % 2 != 0};
  }

  size_t size = 0;
  cudaStream_t stream = nullptr;
  DeviceIndex device = 0;
  // Whether the stream is one of PyTorch's, which are never destroyed.
  bool stream_lasts = false;
  // In a sleep group.
  bool sleeps = false;
  // How many captures had ended when it was allocated.
  uint32_t captures_before = 0;
  // Its free waits for these: they may use it on a stream that the pool cannot
  // be told of.
  std::bitset<C10_COMPILE_TIME_MAX_GPUS> awaited_devices;
  // 0 unless it is shareable. Unique in the process, as an address is not.
  uint64_t share_id = 0;
  std::shared_ptr<PrivatePool> pool;
  Context context;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_BLOCK_H_
