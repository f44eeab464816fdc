// The record that torch.cuda.memory._record_memory_history asks for.

#ifndef STOWAGE_INTEGRATIONS_TORCH_HISTORY_H_
#define STOWAGE_INTEGRATIONS_TORCH_HISTORY_H_

#include <algorithm>
#include <atomic>
#include <bitset>
#include <deque>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "stowage/integrations/torch/block.h"

namespace stowage::torch {

// Thread-safe. No method calls into Python with the lock held.
class History {
 public:
  using Action = api::TraceEntry::Action;
  using Notes = std::vector<std::pair<std::string, std::string>>;

  void Open(int device_count) {
    const std::lock_guard lock(mutex_);
    traces_.resize(device_count);
  }

  bool recording() const { return recording_; }

  void Configure(bool enabled, api::CreateContextFn recorder,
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

  // The caller's stack, if stacks are to be kept at `level`.
  Context Gather(api::RecordContext level) const {
    return when_ >= level ? recorder_.load()() : nullptr;
  }

  void Allocated(void* pointer, const Block& block) {
    if (!recording_) return;
    Trace(Action::ALLOC, reinterpret_cast<size_t>(pointer), block,
          block.context);
  }

  void Freed(void* pointer, const Block& block) {
    if (!recording_) return;
    const Context here = Gather(api::RecordContext::ALL);
    for (const auto action : {Action::FREE_REQUESTED, Action::FREE_COMPLETED}) {
      Trace(action, reinterpret_cast<size_t>(pointer), block,
            here ? here : block.context);
    }
  }

  void Failed(const Block& request, size_t device_free) {
    if (recording_) Trace(Action::OOM, device_free, request, request.context);
  }

  void Annotate(const Notes& notes) {
    if (!recording_) return;
    c10::CachingDeviceAllocator::AnnotationEntry entry(
        c10::cuda::current_device(), 0);
    for (const auto& [name, value] : notes) {
      entry.recordUserMetadata(name, value);
    }
    const std::lock_guard lock(mutex_);
    Append(annotations_, std::move(entry));
  }

  void CopyTo(api::SnapshotInfo& info) {
    const std::lock_guard lock(mutex_);
    for (const auto& trace : traces_) {
      info.device_traces.emplace_back(trace.begin(), trace.end());
    }
    info.external_annotations.assign(annotations_.begin(), annotations_.end());
  }

  // What this thread's entries are marked with.
  static inline thread_local std::vector<std::string> compile_contexts;
  static inline thread_local std::string user_metadata;

 private:
  void Trace(Action action, size_t address, const Block& block,
             const Context& context) {
    const std::lock_guard lock(mutex_);
    if (skipped_[action]) return;
    Append(traces_[block.device],
           api::TraceEntry(
               action, block.device, address, block.size, block.stream,
               block.pool ? block.pool->id : MempoolId_t{}, 0,
               when_ >= api::RecordContext::ALLOC ? context : nullptr,
               compile_contexts.empty() ? "N/A" : compile_contexts.back(),
               user_metadata));
  }

  template <typename Entry>
  void Append(std::deque<Entry>& log, Entry entry) {
    if (!recording_) return;
    entry.time_.t_ = c10::getTime() / 1000;
    log.push_back(std::move(entry));
    while (log.size() > max_entries_) log.pop_front();
  }

  std::atomic<bool> recording_{false};
  std::atomic<api::RecordContext> when_{api::RecordContext::NEVER};
  std::atomic<api::CreateContextFn> recorder_{nullptr};

  std::mutex mutex_;
  // By device.
  std::vector<std::deque<api::TraceEntry>> traces_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  size_t max_entries_ = 1;
  // By Action.
  std::bitset<32> skipped_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_HISTORY_H_
