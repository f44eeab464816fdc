// Which private pools PyTorch has open, and which allocations go to them.

#ifndef STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_
#define STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "stowage/integrations/torch/books.h"

namespace stowage::torch {

// A pool is closed with its last user, and lives on with its tensors.
// Thread-safe.
class PrivatePools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;
  using Filter = std::function<bool(cudaStream_t)>;

  // Makes the pool if it is not open.
  void AddUser(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (!open_.contains(key)) {
      open_[key] = {std::make_shared<PrivatePool>(key.first, key.second)};
    }
    ++open_[key].users;
  }

  void RemoveUser(const Key& key) {
    const std::lock_guard lock(mutex_);
    Entry& entry = EntryOf(key);
    if (--entry.users > 0) return;
    // A capture that failed may not have ended its route.
    EraseRoute(key);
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
  void BeginRoute(const Key& key, Filter filter) {
    const std::lock_guard lock(mutex_);
    routes_.emplace_back(key, std::move(filter));
    routing_ = true;
  }

  void EndRoute(const Key& key) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(EraseRoute(key), "nothing is allocating to this private pool");
  }

  bool routing() const { return routing_; }

  // The latest route that wants the allocation. Null if none does.
  std::shared_ptr<PrivatePool> Route(c10::DeviceIndex device,
                                     cudaStream_t stream) {
    if (!routing_) return nullptr;
    const std::lock_guard lock(mutex_);
    for (auto it = routes_.rbegin(); it != routes_.rend(); ++it) {
      const auto& [key, wants] = *it;
      if (key.first == device && wants(stream)) return EntryOf(key).pool;
    }
    return nullptr;
  }

 private:
  struct Entry {
    std::shared_ptr<PrivatePool> pool;
    int users = 0;
  };

  Entry& EntryOf(const Key& key) {
    const auto it = open_.find(key);
    TORCH_CHECK(it != open_.end(), "device ", int{key.first},
                " has no private pool (", key.second.first, ", ",
                key.second.second, ")");
    return it->second;
  }

  bool EraseRoute(const Key& key) {
    const auto it =
        std::find_if(routes_.rbegin(), routes_.rend(),
                     [&](const auto& route) { return route.first == key; });
    if (it == routes_.rend()) return false;
    routes_.erase(std::next(it).base());
    routing_ = !routes_.empty();
    return true;
  }

  std::atomic<bool> routing_{false};
  std::mutex mutex_;
  std::map<Key, Entry> open_;
  std::vector<std::pair<Key, Filter>> routes_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_PRIVATE_POOLS_H_
