#ifndef STOWAGE_RUNTIME_BUFFER_TABLE_H_
#define STOWAGE_RUNTIME_BUFFER_TABLE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/base/optimization.h"
#include "absl/container/flat_hash_map.h"
#include "stowage/runtime/pool/arena.h"

namespace stowage {

// A map from a key that is not 0 to a live buffer's address and size.
//
// Most tensors die young, so a buffer first sits in a small direct-mapped array
// and moves to the hash map only if a newer one needs its place. Keys are
// multiples of 2^kKeyShift. Not thread-safe.
template <int kKeyShift>
class BufferTable {
 public:
  // The key is not in the table.
  void Insert(uint64_t key, const Allocation& allocation) {
    Recent& recent = recent_[PlaceOf(key)];
    if (ABSL_PREDICT_FALSE(recent.key != 0)) Age(recent);
    recent = {key, allocation};
  }

  // Null if there is none. Good until the table changes.
  Allocation* Find(uint64_t key) {
    Recent& recent = recent_[PlaceOf(key)];
    if (ABSL_PREDICT_TRUE(recent.key == key && key != 0)) {
      return &recent.allocation;
    }
    return FindOlder(key);
  }

  // Removes the buffer if there is one and `take(allocation)` returns true.
  template <typename Take>
  [[gnu::always_inline]] bool TakeIf(uint64_t key, Take take) {
    Recent& recent = recent_[PlaceOf(key)];
    if (ABSL_PREDICT_TRUE(recent.key == key && key != 0)) {
      if (!take(recent.allocation)) return false;
      recent.key = 0;
      return true;
    }
    const auto it = older_.find(key);
    if (it == older_.end() || !take(it->second)) return false;
    older_.erase(it);
    return true;
  }

  // Starts the memory reads that a lookup of `key` will need.
  void Prefetch(uint64_t key) const {
    if (recent_[PlaceOf(key)].key != key) older_.prefetch(key);
  }

  // Calls visit(key, allocation) for every buffer.
  template <typename Visit>
  void ForEach(Visit visit) {
    for (Recent& recent : recent_) {
      if (recent.key != 0) visit(recent.key, recent.allocation);
    }
    for (auto& [key, allocation] : older_) visit(key, allocation);
  }

  void Clear() { *this = {}; }

 private:
  static constexpr int kRecentLog2 = 8;

  struct Recent {
    uint64_t key = 0;
    Allocation allocation;
  };

  // Keys are ids and addresses that Stowage chose, so one multiplication mixes
  // them well enough.
  struct Hash {
    size_t operator()(uint64_t key) const {
      const __uint128_t product = __uint128_t{key} * 0x9e3779b97f4a7c15;
      return static_cast<size_t>(product ^ (product >> 64));
    }
  };

  static size_t PlaceOf(uint64_t key) {
    // Ids count up, so the newest never collide.
    if constexpr (kKeyShift == 0) return key % (1 << kRecentLog2);
    return (key >> kKeyShift) * 0x9e3779b97f4a7c15 >> (64 - kRecentLog2);
  }

  [[gnu::noinline]] void Age(const Recent& recent) {
    older_.emplace(recent.key, recent.allocation);
  }

  [[gnu::noinline]] Allocation* FindOlder(uint64_t key) {
    const auto it = older_.find(key);
    return it == older_.end() ? nullptr : &it->second;
  }

  absl::flat_hash_map<uint64_t, Allocation, Hash> older_;
  alignas(32) std::array<Recent, 1 << kRecentLog2> recent_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_TABLE_H_
