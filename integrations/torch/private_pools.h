// Which private pools PyTorch has open, and which allocations go to them.

#ifndef STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_
#define STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "stowage/integrations/torch/block.h"

namespace stowage::torch {

// A pool is closed with its last user, and lives on with its tensors.
// Thread-safe.
class PrivatePools {
 public:
  using Key = std::pair<DeviceIndex, MempoolId_t>;
  using Filter = std::function<bool(cudaStream_t)>;

  // Makes the pool if it is not open, in `group` unless that is null.
  void AddUser(const Key& key, stowage_sleep_group* group) {
    const std::lock_guard lock(mutex_);
    if (!open_.contains(key)) {
      open_[key] = {
          std::make_shared<PrivatePool>(key.first, key.second, group)};
    }
    ++open_[key].users;
  }

  void RemoveUser(const Key& key) {
    const std::lock_guard lock(mutex_);
    Entry& entry = EntryOf(key);
    if (--entry.users > 0) return;
    // Captures that failed may not have ended their routes.
    while (EraseRoute(key)) {
    }
    const std::shared_ptr<PrivatePool> pool = std::move(entry.pool);
    open_.erase(key);
    Check(stowage_graph_heap_close(pool->heap));
  }

  int Users(const Key& key) {
    const std::lock_guard lock(mutex_);
    return EntryOf(key).users;
  }

  std::shared_ptr<PrivatePool> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    return EntryOf(key).pool;
  }

  std::set<std::shared_ptr<PrivatePool>> AllOpen() {
    const std::lock_guard lock(mutex_);
    std::set<std::shared_ptr<PrivatePool>> pools;
    for (const auto& [key, entry] : open_) pools.insert(entry.pool);
    return pools;
  }

  // Sends to an open pool the allocations whose stream `filter` accepts.
  void BeginRoute(const Key& key, Filter filter, bool is_capture) {
    const std::lock_guard lock(mutex_);
    if (is_capture) EntryOf(key).last_capture = kUnderWay;
    routes_.push_back(
        {key, std::move(filter), is_capture, std::this_thread::get_id()});
    routing_ = true;
  }

  void EndRoute(const Key& key) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(EraseRoute(key), "nothing is allocating to this private pool");
  }

  uint32_t captures_ended() const { return captures_ended_; }

  // Whether a graph that still has its pool was captured while `block` lived.
  bool GraphMayUse(const Block& block) {
    const std::lock_guard lock(mutex_);
    return std::any_of(open_.begin(), open_.end(), [&](const auto& entry) {
      return entry.second.last_capture > block.captures_before;
    });
  }

  bool routing() const { return routing_; }

  // The latest route that wants the allocation. Null if none does.
  std::shared_ptr<PrivatePool> Route(DeviceIndex device, cudaStream_t stream) {
    if (!routing_) return nullptr;
    const std::lock_guard lock(mutex_);
    for (auto it = routes_.rbegin(); it != routes_.rend(); ++it) {
      if (it->key.first == device && it->wants(stream)) {
        return EntryOf(it->key).pool;
      }
    }
    return nullptr;
  }

 private:
  static constexpr uint32_t kUnderWay = std::numeric_limits<uint32_t>::max();

  struct Entry {
    std::shared_ptr<PrivatePool> pool;
    int users = 0;
    // What captures_ended_ became with the pool's latest capture.
    uint32_t last_capture = 0;
  };

  struct Routing {
    Key key;
    Filter wants;
    bool is_capture;
    std::thread::id thread;
  };

  Entry& EntryOf(const Key& key) {
    const auto it = open_.find(key);
    TORCH_CHECK(it != open_.end(), "device ", int{key.first},
                " has no private pool (", key.second.first, ", ",
                key.second.second, ")");
    return it->second;
  }

  // The pool's latest route, and this thread's if several threads have one.
  bool EraseRoute(const Key& key) {
    auto it = std::find_if(routes_.rbegin(), routes_.rend(), [&](auto& route) {
      return route.key == key && route.thread == std::this_thread::get_id();
    });
    if (it == routes_.rend()) {
      it = std::find_if(routes_.rbegin(), routes_.rend(),
                        [&](auto& route) { return route.key == key; });
    }
    if (it == routes_.rend()) return false;
    if (it->is_capture) EntryOf(key).last_capture = ++captures_ended_;
    routes_.erase(std::next(it).base());
    routing_ = !routes_.empty();
    return true;
  }

  std::atomic<bool> routing_{false};
  std::atomic<uint32_t> captures_ended_{0};
  std::mutex mutex_;
  std::map<Key, Entry> open_;
  std::vector<Routing> routes_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_
