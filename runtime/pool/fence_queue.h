#ifndef STOWAGE_RUNTIME_POOL_FENCE_QUEUE_H_
#define STOWAGE_RUNTIME_POOL_FENCE_QUEUE_H_

#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <utility>

#include "stowage/runtime/pool/fence.h"

namespace stowage {

// Things that wait for fences, in one line for each stream. A poll asks only
// about the head of each line, so a stalled stream neither slows nor holds up
// the others. Not thread-safe.
template <typename T>
class FenceQueue {
 public:
  struct Entry {
    FencePtr fence;
    T item;
  };
  using Line = std::list<Entry>;

  bool empty() const { return lines_.empty(); }

  void Push(Entry entry) {
    lines_[entry.fence->stream_key()].push_back(std::move(entry));
  }

  Line TakePassed() {
    Line passed;
    for (auto it = lines_.begin(); it != lines_.end();) {
      Line& line = it->second;
      while (!line.empty() && line.front().fence->Passed()) {
        passed.splice(passed.end(), line, line.begin());
      }
      it = line.empty() ? lines_.erase(it) : std::next(it);
    }
    return passed;
  }

  Line TakeLine(uint64_t stream_key) {
    auto node = lines_.extract(stream_key);
    return node.empty() ? Line() : std::move(node.mapped());
  }

  Line TakeAll() {
    Line all;
    for (auto& [key, line] : lines_) all.splice(all.end(), line);
    lines_.clear();
    return all;
  }

 private:
  // Ordered, so that the same calls give the same addresses in every run.
  std::map<uint64_t, Line> lines_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_FENCE_QUEUE_H_
