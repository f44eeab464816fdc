#ifndef STOWAGE_RUNTIME_BUFFER_TABLE_H_
#define STOWAGE_RUNTIME_BUFFER_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/container/flat_hash_map.h"
#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/huge_page_allocator.h"

namespace stowage {

// As they were written. A wider read would have to wait until those writes have
// left the store buffer, and the barrier keeps a compiler from making one.
[[gnu::always_inline]] inline void CopyFields(Allocation& to,
                                              const Allocation& from) {
  uint64_t address = from.address;
  uint32_t tag = from.tag;
  asm("" : "+r"(address), "+r"(tag));
  to.address = address;
  to.size = from.size;
  to.block = from.block;
  to.tag = tag;
}

// A map from a key that is not 0 to a live buffer's address and size.
//
// Most tensors die young, so a buffer first sits in a direct-mapped array, and
// moves to the hash map only if a newer one needs its place. The array grows
// while that happens often. Keys are ids, which count up, if kKeyShift is 0,
// and otherwise multiples of 2^kKeyShift. Not thread-safe.
template <int kKeyShift>
class BufferTable {
 public:
  BufferTable() { Resize(kFewestPlaces); }

  // The key is not in the table.
  [[gnu::always_inline]] void Insert(uint64_t key,
                                     const Allocation& allocation) {
    Recent* recent = &PlaceOf(key);
    if (ABSL_PREDICT_FALSE(recent->key != 0)) recent = &Vacate(key);
    recent->key = key;
    CopyFields(recent->allocation, allocation);
  }

  // Null if there is none. Good until the table changes.
  Allocation* Find(uint64_t key) {
    Allocation* recent = FindRecent(key);
    return ABSL_PREDICT_TRUE(recent != nullptr) ? recent : FindOlder(key);
  }
  // The same, but blind to the buffers in the hash map.
  Allocation* FindRecent(uint64_t key) {
    Recent& recent = PlaceOf(key);
    return Holds(recent, key) ? &recent.allocation : nullptr;
  }

  // Removes the buffer if there is one and `take(allocation)` returns true.
  template <typename Take>
  [[gnu::always_inline]] bool TakeIf(uint64_t key, Take take) {
    return TakeIf(
        key, [] { return 0; },
        [&](Allocation& allocation, int) { return take(allocation); });
  }

  // The same, with other work to do first, while the buffer's entry is on its
  // way from memory. `take` gets the result of that work too.
  template <typename Meanwhile, typename Take>
  [[gnu::always_inline]] bool TakeIf(uint64_t key, Meanwhile meanwhile,
                                     Take take) {
    Recent& recent = PlaceOf(key);
    __builtin_prefetch(&recent, 1);
    const auto result = meanwhile();
    if (ABSL_PREDICT_FALSE(!Holds(recent, key))) {
      return TakeOlderIf(key, result, take);
    }
    if (ABSL_PREDICT_FALSE(!take(recent.allocation, result))) return false;
    recent.key = 0;
    return true;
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
  static constexpr size_t kFewestPlaces = 256;
  // Up to here the array fits a core's cache, and may as well be sparse.
  static constexpr size_t kCheapPlaces = 8192;
  static constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

  struct alignas(32) Recent {
    uint64_t key = 0;
    Allocation allocation;
  };

  using Places = std::vector<Recent, HugePageAllocator<Recent>>;

  // Keys are ids and addresses that Stowage chose, so one multiplication mixes
  // them well enough.
  struct Hash {
    size_t operator()(uint64_t key) const {
      const __uint128_t product = __uint128_t{key} * kGoldenRatio;
      return static_cast<size_t>(product ^ (product >> 64));
    }
  };

  static bool Holds(const Recent& recent, uint64_t key) {
    return ABSL_PREDICT_TRUE(recent.key == key) && ABSL_PREDICT_TRUE(key != 0);
  }

  Recent& PlaceOf(uint64_t key) {
    // Ids count up, so the newest never collide.
    if constexpr (kKeyShift == 0) return recent_[key & mask_];
    return recent_[((key >> kKeyShift) * kGoldenRatio >> 32) & mask_];
  }

  // Keys in different places stay so when there are more.
  void Resize(size_t places) {
    const Places before = std::exchange(recent_, Places(places));
    mask_ = places - 1;
    for (const Recent& recent : before) {
      if (recent.key != 0) PlaceOf(recent.key) = recent;
    }
  }

  // Gives the array the buffers that it would have had at this size all along.
  void MoveBack(uint64_t newest) {
    absl::erase_if(older_, [&](const auto& entry) {
      Recent& place = PlaceOf(entry.first);
      if (place.key != 0 || (kKeyShift == 0 && newest - entry.first > mask_)) {
        return false;
      }
      place = {entry.first, entry.second};
      return true;
    });
    older_.rehash(0);
  }

  // Whether it pays to grow, now that `key` has found its place taken.
  bool IsCrowded(uint64_t key) {
    const size_t places = mask_ + 1;
    if (places < kCheapPlaces) return older_.size() > places / 16;
    if constexpr (kKeyShift > 0) return older_.size() > places / 8;
    // Buffers that have moved out for good cost nothing, so what counts is
    // whether a quarter of the last lap's ids found their places taken.
    if (++collisions_ < places / 4) return false;
    collisions_ = 0;
    return key - std::exchange(counted_from_, key) < places;
  }

  [[gnu::noinline]] Recent& Vacate(uint64_t key) {
    if (IsCrowded(key)) {
      Resize(2 * (mask_ + 1));
      MoveBack(key);
    }
    // A fuller map fills with tombstones as buffers come and go, and then
    // spends more on rehashing than on lookups.
    if (older_.size() > older_.capacity() / 8 * 5) {
      older_.rehash(2 * older_.capacity());
    }
    Recent& recent = PlaceOf(key);
    if (recent.key != 0) older_.emplace(recent.key, recent.allocation);
    return recent;
  }

  template <typename Result, typename Take>
  [[gnu::noinline, gnu::flatten]] bool TakeOlderIf(uint64_t key, Result result,
                                                   Take take) {
    const auto it = older_.find(key);
    if (it == older_.end() || !take(it->second, result)) return false;
    older_.erase(it);
    return true;
  }

  [[gnu::noinline]] Allocation* FindOlder(uint64_t key) {
    const auto it = older_.find(key);
    return it == older_.end() ? nullptr : &it->second;
  }

  Places recent_;
  size_t mask_ = 0;
  absl::flat_hash_map<uint64_t, Allocation, Hash, std::equal_to<>,
                      HugePageAllocator<std::pair<const uint64_t, Allocation>>>
      older_;
  size_t collisions_ = 0;
  uint64_t counted_from_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_TABLE_H_
