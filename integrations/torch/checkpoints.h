// Saving and restoring what is live in a private pool, for torch.compile.

#ifndef STOWAGE_INTEGRATIONS_TORCH_CHECKPOINTS_H_
#define STOWAGE_INTEGRATIONS_TORCH_CHECKPOINTS_H_

#include <algorithm>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "stowage/integrations/torch/tensor_memory.h"

namespace stowage::torch {

class Checkpoint final : public api::AllocatorState {
 public:
  Checkpoint(TensorMemory& memory, DeviceIndex device, MempoolId_t id)
      : id_(std::move(id)), blocks_(LiveIn(memory, device)) {
    for (auto& [pointer, block] : blocks_) block.pool = nullptr;
  }

  bool HasExactly(const std::unordered_set<void*>& pointers) const {
    return blocks_.size() == pointers.size() &&
           std::all_of(blocks_.begin(), blocks_.end(), [&](const auto& entry) {
             return pointers.contains(entry.first);
           });
  }

  api::CheckpointDelta Restore(TensorMemory& memory, DeviceIndex device) const {
    const auto pool = memory.private_pools.Find({device, id_});
    std::vector<stowage_block> buffers;
    buffers.reserve(blocks_.size());
    for (const auto& [pointer, block] : blocks_) {
      buffers.push_back({.address = reinterpret_cast<uint64_t>(pointer),
                         .requested_size = Rounded(block.size)});
    }
    Check(
        stowage_graph_heap_restore(pool->heap, buffers.data(), buffers.size()));
    api::CheckpointDelta delta;
    for (const auto& [pointer, block] : LiveIn(memory, device)) {
      memory.Strike(pointer);
      delta.ptrs_freed.push_back(pointer);
    }
    for (auto [pointer, block] : blocks_) {
      block.pool = pool;
      memory.Enter(pointer, std::move(block));
      delta.dataptrs_allocd.push_back(TensorMemory::Own(pointer, device));
    }
    return delta;
  }

 private:
  Books::Blocks LiveIn(TensorMemory& memory, DeviceIndex device) const {
    const auto pool = memory.private_pools.Find({device, id_});
    return memory.books.Select(
        [&](const Block& block) { return block.pool == pool; });
  }

  const MempoolId_t id_;
  // They name no pool, so that a checkpoint keeps no memory.
  Books::Blocks blocks_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_CHECKPOINTS_H_
