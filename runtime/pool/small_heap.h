#ifndef STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_
#define STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_

#include <array>
#include <cstdint>

#include "absl/base/optimization.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/range.h"
#include "stowage/runtime/pool/stack.h"
#include "stowage/runtime/pool/usage.h"

namespace stowage {

// Blocks below this size are kept apart, so that they do not pin large pages.
inline constexpr uint64_t kSmallLimit = kMiB;

// A heap behind a cache of freed blocks, which spares most calls the splitting
// and merging, and every look at the heap's records. Not thread-safe.
class SmallHeap {
 public:
  // Sizes round up to the start of a bin, by at most 1/32, so that any cached
  // block of a bin serves any request in it.
  struct alignas(32) SizeClass {
    Stack<Cut> cached;
    uint64_t size = 0;
  };

  // `used` counts the bytes of the blocks that are handed out.
  explicit SmallHeap(Counter& used);

  // `last` is a buffer's aligned size less one, and below kSmallLimit - 1.
  SizeClass& ClassOf(uint64_t last) {
    return classes_[kBinOf[last / kMinAlignment]];
  }
  uint64_t PaddedSize(uint64_t last) const {
    return classes_[kBinOf[last / kMinAlignment]].size;
  }

  // Has no block if nothing fits.
  [[gnu::always_inline]] Cut Allocate(SizeClass& size_class) {
    if (ABSL_PREDICT_FALSE(size_class.cached.empty())) {
      return AllocateUncached(size_class.size);
    }
    used_.Add(size_class.size);
    const Cut cut = size_class.cached.Pop();
    if (cut.block == kNoBlock) __builtin_unreachable();
    return cut;
  }

  [[gnu::always_inline]] void Free(Cut cut, SizeClass& size_class) {
    const uint64_t used = used_.get() - size_class.size;
    used_.Set(used);
    if (ABSL_PREDICT_FALSE(used < least_used_ || size_class.cached.full())) {
      FreeWithCare(cut, size_class);
    } else {
      size_class.cached.Push() = cut;
    }
  }

  // Makes the cached blocks free blocks of heap(), where they can merge.
  void EmptyCache();

  Heap& heap() { return heap_; }

 private:
  static constexpr uint32_t kBins = BinOf(kSmallLimit) + 1;
  static const std::array<uint16_t, kSmallLimit / kMinAlignment> kBinOf;

  Cut AllocateUncached(uint64_t size);
  void FreeWithCare(Cut cut, SizeClass& size_class);
  void SetTaken(uint64_t bytes);

  Counter& used_;
  // The bytes of heap_'s used blocks: those handed out, and those cached.
  uint64_t taken_ = 0;
  // Below this, the cache is over its bound.
  uint64_t least_used_ = 0;
  Heap heap_;
  std::array<SizeClass, kBins> classes_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_SMALL_HEAP_H_
