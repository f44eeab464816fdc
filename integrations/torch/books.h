// PyTorch's live blocks, and its statistics of them. The pool cannot tell,
// since other libraries allocate from it too.

#ifndef STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_
#define STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <utility>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/block.h"

namespace stowage::torch {

// Thread-safe.
class Books {
 public:
  using Blocks = std::vector<std::pair<void*, Block>>;
  using Stat = c10::CachingAllocator::Stat;

  void Open(int device_count) {
    const std::lock_guard lock(mutex_);
    stats_.resize(device_count);
  }

  void Add(void* pointer, Block block) {
    const std::lock_guard lock(mutex_);
    Count(block, &Stat::increase);
    blocks_.emplace(pointer, std::move(block));
  }

  Block Remove(void* pointer) {
    const std::lock_guard lock(mutex_);
    const auto it = Lookup(pointer);
    Block block = std::move(it->second);
    blocks_.erase(it);
    Count(block, &Stat::decrease);
    return block;
  }

  Block Find(void* pointer) {
    const std::lock_guard lock(mutex_);
    return Lookup(pointer)->second;
  }

  void AwaitDeviceAtFree(void* pointer, DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    Lookup(pointer)->second.awaited_devices.set(device);
  }

  template <typename Predicate>
  Blocks Select(Predicate wanted) {
    const std::lock_guard lock(mutex_);
    Blocks selected;
    for (const auto& [pointer, block] : blocks_) {
      if (wanted(block)) selected.emplace_back(pointer, block);
    }
    return selected;
  }

  size_t AllocatedBytes(DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    return stats_.at(device).allocated_bytes[0].current;
  }

  void CountOutOfMemory(DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    ++stats_.at(device).num_ooms;
  }

  // The reserved bytes are those that `pool` holds.
  api::DeviceStats Stats(DeviceIndex device, const stowage_statistics& pool) {
    const std::lock_guard lock(mutex_);
    Stat& reserved = stats_.at(device).reserved_bytes[0];
    const int64_t growth = pool.held_bytes - reserved.current;
    growth > 0 ? reserved.increase(growth) : reserved.decrease(-growth);
    reserved.peak = pool.peak_held_bytes;
    api::DeviceStats copy = stats_[device];
    copy.active = copy.allocation;
    copy.active_bytes = copy.allocated_bytes;
    copy.max_split_size = -1;
    return copy;
  }

  void ResetPeaks(DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    ForEachStat(stats_.at(device), &Stat::reset_peak);
  }

  void ResetTotals(DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    ForEachStat(stats_.at(device), &Stat::reset_accumulated);
    stats_[device].num_ooms = 0;
  }

 private:
  using Table = ska::flat_hash_map<void*, Block>;

  // PyTorch's own bound between its small and large figures.
  static constexpr size_t kLargestSmall = size_t{1} << 20;

  static void ForEachStat(api::DeviceStats& stats, void (Stat::*change)()) {
    for (auto* figures : {&stats.allocation, &stats.allocated_bytes,
                          &stats.requested_bytes, &stats.reserved_bytes}) {
      for (Stat& stat : *figures) (stat.*change)();
    }
  }

  Table::iterator Lookup(void* pointer) {
    const auto it = blocks_.find(pointer);
    TORCH_CHECK(it != blocks_.end(), "invalid device pointer: ", pointer);
    return it;
  }

  template <typename Change>
  void Count(const Block& block, Change change) {
    using c10::CachingAllocator::StatType;
    api::DeviceStats& stats = stats_[block.device];
    const size_t rounded = Rounded(block.size);
    for (const StatType type :
         {StatType::AGGREGATE, rounded <= kLargestSmall
                                   ? StatType::SMALL_POOL
                                   : StatType::LARGE_POOL}) {
      const auto index = static_cast<size_t>(type);
      (stats.allocation[index].*change)(1);
      (stats.allocated_bytes[index].*change)(rounded);
      (stats.requested_bytes[index].*change)(block.size);
    }
  }

  std::mutex mutex_;
  Table blocks_;
  // By device.
  std::vector<api::DeviceStats> stats_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_
