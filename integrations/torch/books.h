// What PyTorch wants to know about its own tensors: statistics and history. The
// pool cannot tell, since other libraries allocate from it too.

#ifndef STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_
#define STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "stowage/integrations/c/stowage.h"

namespace stowage::torch {

namespace api = c10::cuda::CUDACachingAllocator;
using Context = std::shared_ptr<c10::GatheredContext>;

inline void Check(stowage_status status) {
  TORCH_CHECK(status == STOWAGE_OK, "Stowage: ", stowage_last_error().message);
}

// PyTorch's own bounds, so that its figures read as usual.
inline constexpr size_t kRounding = 512;
inline constexpr size_t kLargestSmall = size_t{1} << 20;

inline size_t Rounded(size_t size) {
  return std::max(size, (size + kRounding - 1) / kRounding * kRounding);
}

// The memory of CUDA graphs, or of a torch.cuda.MemPool.
struct PrivatePool {
  PrivatePool(c10::DeviceIndex device, c10::MempoolId_t id)
      : device(device), id(std::move(id)) {
    Check(stowage_graph_heap_create(device, &heap));
  }
  ~PrivatePool() { stowage_graph_heap_destroy(heap); }
  PrivatePool(const PrivatePool&) = delete;
  PrivatePool& operator=(const PrivatePool&) = delete;

  const c10::DeviceIndex device;
  const c10::MempoolId_t id;
  stowage_graph_heap* heap = nullptr;
};

struct Block {
  size_t size = 0;
  cudaStream_t stream = nullptr;
  c10::DeviceIndex device = 0;
  // Whether the stream is one of PyTorch's, which are never destroyed.
  bool stream_lasts = false;
  std::shared_ptr<PrivatePool> pool;
  Context context;
};

// Thread-safe. No method calls into Python with the lock held.
class Books {
 public:
  using Blocks = std::vector<std::pair<void*, Block>>;

  void Open(int device_count) {
    const std::lock_guard lock(mutex_);
    stats_.resize(device_count);
    traces_.resize(device_count);
  }

  // The caller's stack, if the history is to keep stacks at `level`.
  Context Gather(api::RecordContext level) const {
    return when_ >= level ? recorder_.load()() : nullptr;
  }

  void Add(void* pointer, Block block) {
    const std::lock_guard lock(mutex_);
    Count(block, &c10::CachingAllocator::Stat::increase);
    if (recording_) {
      Trace(api::TraceEntry::ALLOC, reinterpret_cast<size_t>(pointer), block,
            block.context);
    }
    blocks_.emplace(pointer, std::move(block));
  }

  Block Remove(void* pointer) {
    const Context context = Gather(api::RecordContext::ALL);
    const std::lock_guard lock(mutex_);
    const auto it = Lookup(pointer);
    Block block = std::move(it->second);
    blocks_.erase(it);
    Count(block, &c10::CachingAllocator::Stat::decrease);
    if (recording_) {
      for (const auto action :
           {api::TraceEntry::FREE_REQUESTED, api::TraceEntry::FREE_COMPLETED}) {
        Trace(action, reinterpret_cast<size_t>(pointer), block,
              context ? context : block.context);
      }
    }
    return block;
  }

  Block Find(void* pointer) {
    const std::lock_guard lock(mutex_);
    return Lookup(pointer)->second;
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

  void CountOutOfMemory(const Block& request, size_t device_free) {
    const std::lock_guard lock(mutex_);
    ++stats_[request.device].num_ooms;
    if (recording_) {
      Trace(api::TraceEntry::OOM, device_free, request, request.context);
    }
  }

  // Returns use(the device's statistics).
  template <typename Use>
  auto WithStats(c10::DeviceIndex device, Use use) {
    const std::lock_guard lock(mutex_);
    return use(stats_.at(device));
  }

  bool recording() const { return recording_; }

  void SetRecording(bool enabled, api::CreateContextFn recorder,
                    size_t max_entries, api::RecordContext when, bool clear,
                    const std::vector<std::string>& skip_actions) {
    decltype(skipped_) skipped;
    for (const std::string& name : skip_actions) {
      skipped.set(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    }
    const std::lock_guard lock(mutex_);
    skipped_ = skipped;
    max_entries_ = std::max<size_t>(1, max_entries);
    // Gather takes no lock, so a recorder is never unset.
    if (recorder != nullptr) recorder_ = recorder;
    when_ = enabled && recorder != nullptr ? when : api::RecordContext::NEVER;
    recording_ = enabled;
    if (enabled && !clear) return;
    for (auto& trace : traces_) trace.clear();
    annotations_.clear();
  }

  void Annotate(c10::DeviceIndex device,
                const std::vector<std::pair<std::string, std::string>>& notes) {
    c10::CachingDeviceAllocator::AnnotationEntry entry(device, 0);
    for (const auto& [name, value] : notes) {
      entry.recordUserMetadata(name, value);
    }
    const std::lock_guard lock(mutex_);
    if (recording_) Append(annotations_, std::move(entry));
  }

  void CopyHistory(api::SnapshotInfo& info) {
    const std::lock_guard lock(mutex_);
    for (const auto& trace : traces_) {
      info.device_traces.emplace_back(trace.begin(), trace.end());
    }
    info.external_annotations.assign(annotations_.begin(), annotations_.end());
  }

  // What this thread's entries in the history are marked with.
  static inline thread_local std::vector<std::string> compile_contexts;
  static inline thread_local std::string user_metadata;

 private:
  using Table = ska::flat_hash_map<void*, Block>;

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

  void Trace(api::TraceEntry::Action action, size_t address, const Block& block,
             const Context& context) {
    if (skipped_[action]) return;
    Append(traces_[block.device],
           api::TraceEntry(
               action, block.device, address, block.size, block.stream,
               block.pool ? block.pool->id : c10::MempoolId_t{}, 0,
               when_ >= api::RecordContext::ALLOC ? context : nullptr,
               compile_contexts.empty() ? "N/A" : compile_contexts.back(),
               user_metadata));
  }

  template <typename Entry>
  void Append(std::deque<Entry>& log, Entry entry) {
    entry.time_.t_ = c10::getTime() / 1000;
    log.push_back(std::move(entry));
    while (log.size() > max_entries_) log.pop_front();
  }

  std::atomic<bool> recording_{false};
  std::atomic<api::RecordContext> when_{api::RecordContext::NEVER};
  std::atomic<api::CreateContextFn> recorder_{nullptr};

  std::mutex mutex_;
  Table blocks_;
  // Both by device.
  std::vector<api::DeviceStats> stats_;
  std::vector<std::deque<api::TraceEntry>> traces_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  size_t max_entries_ = 1;
  // By TraceEntry::Action.
  std::bitset<32> skipped_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_BOOKS_H_
