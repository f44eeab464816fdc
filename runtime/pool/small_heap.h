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
  // Sizes round up to the start of a bin, by at most 1/32, so that any cached
  // block of a bin serves any request in it.
  struct SizeClass {
    uint32_t bin;
    uint32_t size;
  };

  // `size` is a multiple of kMinAlignment below kSmallLimit.
  static SizeClass ClassOf(uint64_t size) {
    const uint32_t bin = kTables.bins[size / kMinAlignment];
    return {bin, kTables.sizes[bin]};
  }

  // kNoBlock if nothing fits.
  BlockId Allocate(SizeClass size_class) {
    BlockId& first = cached_[size_class.bin];
    const BlockId id = first;
    if (ABSL_PREDICT_FALSE(id == kNoBlock)) return AllocateUncached(size_class);
    first = heap_.link(id);
    cached_bytes_ -= size_class.size;
    return id;
  }

  void Free(BlockId id, SizeClass size_class) {
    if (ABSL_PREDICT_FALSE(cached_bytes_ > 4 * kMiB + heap_.size() / 16)) {
      FreeUncached(id);
      return;
    }
    heap_.link(id) = std::exchange(cached_[size_class.bin], id);
    cached_bytes_ += size_class.size;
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
  static constexpr uint32_t kBins = BinOf(kSmallLimit) + 1;

  struct Tables {
    std::array<uint16_t, kSmallLimit / kMinAlignment> bins{};
    std::array<uint32_t, kBins> sizes{};
  };
  static const Tables kTables;

  BlockId AllocateUncached(SizeClass size_class);
  void FreeUncached(BlockId id);

  uint64_t cached_bytes_ = 0;
  Heap heap_;
  std::array<BlockId, kBins> cached_{};
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_
