// Stowage's segments in the form of PyTorch's snapshots.

#ifndef STOWAGE_INTEGRATIONS_TORCH_SEGMENTS_H_
#define STOWAGE_INTEGRATIONS_TORCH_SEGMENTS_H_

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/tensor_memory.h"

namespace stowage::torch {

class SegmentList {
 public:
  // `tensors` give their blocks a stack. Other libraries' buffers have none.
  explicit SegmentList(const Books::Blocks& tensors) {
    for (const auto& [pointer, block] : tensors) {
      tensors_.emplace(reinterpret_cast<uint64_t>(pointer), block);
    }
  }

  void AddPrivatePool(const PrivatePool& pool) {
    struct Visit {
      SegmentList& list;
      const PrivatePool& pool;
    } visit{*this, pool};
    Check(stowage_graph_heap_segments(
        pool.heap,
        [](const stowage_segment* segment, void* data) {
          auto& [list, pool] = *static_cast<Visit*>(data);
          list.Add(*segment, pool.device, pool.id);
          list.private_ends_[segment->address + segment->size] =
              segment->address;
        },
        &visit));
  }

  // Comes after the device's private pools, and leaves their memory out.
  void AddDevicePool(c10::DeviceIndex device, stowage_pool* pool) {
    stowage_snapshot* snapshot = nullptr;
    Check(stowage_pool_snapshot(pool, &snapshot));
    const std::shared_ptr<void> owner(snapshot, stowage_snapshot_destroy);
    const stowage_segment* segments = nullptr;
    size_t count = 0;
    Check(stowage_snapshot_segments(snapshot, &segments, &count));
    for (const stowage_segment& segment : std::span(segments, count)) {
      Add(segment, device, {});
    }
  }

  std::vector<api::SegmentInfo> Take() { return std::move(segments_); }

 private:
  bool IsPrivate(uint64_t address) const {
    const auto it = private_ends_.upper_bound(address);
    return it != private_ends_.end() && it->second <= address;
  }

  void Add(const stowage_segment& segment, c10::DeviceIndex device,
           const c10::MempoolId_t& pool) {
    api::SegmentInfo* open = nullptr;
    for (const auto& block : std::span(segment.blocks, segment.block_count)) {
      if (IsPrivate(block.address)) {
        open = nullptr;
        continue;
      }
      if (open == nullptr) {
        open = &segments_.emplace_back();
        open->device = device;
        open->address = block.address;
        open->stream = reinterpret_cast<cudaStream_t>(segment.stream);
        open->is_large = true;
        open->owner_private_pool_id = pool;
      }
      api::BlockInfo& info = open->blocks.emplace_back();
      info.size = block.size;
      open->total_size += block.size;
      if (block.requested_size == 0) continue;
      info.allocated = info.active = true;
      info.requested_size = block.requested_size;
      if (const auto it = tensors_.find(block.address); it != tensors_.end()) {
        info.requested_size = it->second.size;
        info.context_when_allocated = it->second.context;
      }
      open->requested_size += info.requested_size;
      open->active_size = open->allocated_size += block.size;
    }
  }

  std::map<uint64_t, Block> tensors_;
  // From the end of each private segment to its start.
  std::map<uint64_t, uint64_t> private_ends_;
  std::vector<api::SegmentInfo> segments_;
};

// Of one private pool, or of all memory if `only` is the zero id.
inline std::vector<api::SegmentInfo> ListSegments(TensorMemory& memory,
                                                  const MempoolId_t& only) {
  const bool all = only == MempoolId_t{};
  const auto tensors = memory.books.Select([](const Block&) { return true; });
  auto pools = memory.private_pools.AllOpen();
  for (const auto& [pointer, block] : tensors) {
    if (block.pool != nullptr) pools.insert(block.pool);
  }
  SegmentList segments(tensors);
  for (const auto& pool : pools) {
    if (all || pool->id == only) segments.AddPrivatePool(*pool);
  }
  const DevicePools& devices = memory.device_pools;
  for (DeviceIndex device = 0; all && device < devices.count(); ++device) {
    if (auto* pool = devices.Find(device)) segments.AddDevicePool(device, pool);
  }
  return segments.Take();
}

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_SEGMENTS_H_
