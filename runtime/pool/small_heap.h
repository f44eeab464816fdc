#ifndef STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_
#define STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_

#include <array>
#include <cstdint>
#include <utility>

#include "absl/base/optimization.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Blocks below this size are kept apart, so that they do not pin large pages.
inline constexpr uint64_t kSmallLimit = kMiB;

// A heap behind a cache of freed blocks, which spares most calls the splitting
// and merging, and the cache misses on neighbours. Not thread-safe.
class SmallHeap {
 public:
  // Rounds up to the start of a bin, by at most 1/32, so that any cached block
  // of a bin serves any request in it.
  static constexpr uint64_t ClassSize(uint64_t size) {
    return RoundUp(size, uint64_t{1} << BinShift(size));
  }

  // `size` is a class size. kNoBlock if nothing fits.
  BlockId Allocate(uint64_t size) {
    BlockId& first = cached_[BinOf(size)];
    const BlockId id = first;
    if (ABSL_PREDICT_FALSE(id == kNoBlock)) return heap_.Allocate(size);
    first = heap_.link(id);
    cached_bytes_ -= size;
    return id;
  }

  void Free(BlockId id, uint64_t size) {
    if (ABSL_PREDICT_FALSE(cached_bytes_ > kMiB + heap_.size() / 32)) {
      heap_.Free(id);
      return;
    }
    heap_.link(id) = std::exchange(cached_[BinOf(size)], id);
    cached_bytes_ += size;
  }

  // Makes the cached blocks free blocks of heap(), where they can merge.
  void EmptyCache() {
    if (std::exchange(cached_bytes_, 0) == 0) return;
    for (BlockId& first : cached_) {
      while (first != kNoBlock) {
        heap_.Free(std::exchange(first, heap_.link(first)));
      }
    }
  }

  Heap& heap() { return heap_; }

 private:
  uint64_t cached_bytes_ = 0;
  Heap heap_;
  std::array<BlockId, BinOf(kSmallLimit) + 1> cached_{};
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_
