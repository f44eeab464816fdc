// A two-level segregated fit over address ranges that it never touches.

#ifndef STOWAGE_RUNTIME_POOL_HEAP_H_
#define STOWAGE_RUNTIME_POOL_HEAP_H_

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/container/flat_hash_map.h"
#include "stowage/runtime/pool/huge_page_allocator.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Names one block of one heap.
using BlockId = uint32_t;
inline constexpr BlockId kNoBlock = 0;

// A used block, and where it starts.
struct Cut {
  uint64_t address = 0;
  BlockId block = kNoBlock;
};

// Sizes fall into bins: one for each multiple of kMinAlignment up to 16 KiB,
// then 32 for each doubling.
inline constexpr int kBinsPerDoublingLog2 = 5;

// The width of the bin that holds `size`, as a shift.
constexpr int BinShift(uint64_t size) {
  constexpr uint64_t kLinearEnd = kMinAlignment << kBinsPerDoublingLog2;
  return (63 ^ std::countl_zero(size | kLinearEnd)) - kBinsPerDoublingLog2;
}
constexpr uint32_t BinOf(uint64_t size) {
  const int shift = BinShift(size);
  return static_cast<uint32_t>(((shift - BinShift(0)) << kBinsPerDoublingLog2) +
                               (size >> shift));
}

// Allocate and Free take constant time, and free neighbours always merge, also
// across ranges that were added apart. Not thread-safe.
class Heap {
 public:
  static constexpr uint64_t kMaxBlockSize = uint64_t{1} << 44;

  Heap();

  // kNoBlock if the size's own bin does not start with a block that fits and no
  // larger bin has one. `size` is a multiple of kMinAlignment, and not 0.
  BlockId Allocate(uint64_t size) { return AllocateCut(size).block; }
  Cut AllocateCut(uint64_t size);
  void Free(BlockId id);

  // The free block that Allocate would cut from.
  BlockId Find(uint64_t size) const;

  // Gives the heap a range that it does not have, as free memory. Returns the
  // free block that the range is now part of.
  BlockId Add(Range range);
  // Turns part of the free block `id` into a used block, and returns that. If
  // free memory is left above the part, it keeps the id.
  BlockId Carve(BlockId id, Range part);
  // Takes a used block's range out of the heap.
  Range Remove(BlockId id);

  // The bytes that the heap has, used and free.
  uint64_t size() const { return size_; }

  Range range(BlockId id) const {
    return {blocks_[id].address, blocks_[id].address + blocks_[id].size};
  }

  // Calls visit(id, range) for each free block of `min_size` or more, roughly
  // from small to large. `visit` must not change the heap.
  template <typename Visit>
  void ForEachFree(uint64_t min_size, Visit visit) const;
  // The same, and then for the smaller free blocks that border on memory which
  // the heap does not have, and so may be part of something larger.
  template <typename Visit>
  void ForEachJoinable(uint64_t min_size, Visit visit) const;

  // Whether links, bins and bitmaps agree with each other. For tests.
  bool IsConsistent() const;

 private:
  // The blocks of each contiguous stretch form a list in address order, between
  // two edges: used blocks of size 0. So a block always has both neighbours.
  struct alignas(32) Block {
    uint64_t address = 0;
    uint64_t size = 0;
    BlockId below = kNoBlock;
    BlockId above = kNoBlock;
    // kUsed, or kFirstInBin plus the bin, or the block before it in the bin.
    uint32_t previous_free = kUsed;
    BlockId next_free = kNoBlock;
  };

  static constexpr uint32_t kUsed = ~uint32_t{0};
  static constexpr uint32_t kFirstInBin = uint32_t{1} << 31;
  static constexpr uint32_t kBins = BinOf(kMaxBlockSize) + 2;
  // Always empty, and always marked as filled, so that every search ends.
  static constexpr uint32_t kLastBin = kBins - 1;

  bool IsFree(BlockId id) const { return blocks_[id].previous_free != kUsed; }
  // The first bin from `bin` on that has a block, or kLastBin.
  uint32_t NextFilledBin(uint32_t bin) const;
  uint32_t BinThatFits(uint64_t size) const;
  void Bin(BlockId id);
  void Unbin(BlockId id);
  // Takes out the bin's first block, which is before `next`.
  void UnbinFirst(uint32_t bin, BlockId next);
  // Cuts the first `size` bytes off an unbinned block, as a new used block.
  BlockId SplitFront(BlockId id, uint64_t size);
  BlockId NewRecord();
  BlockId AppendRecord();
  void DeleteRecord(BlockId id);
  void Link(BlockId below, BlockId above);

  // Record 0 absorbs the writes that would go through a null link.
  std::vector<Block, HugePageAllocator<Block>> blocks_;
  BlockId spare_records_ = kNoBlock;
  uint64_t size_ = 0;
  std::array<uint64_t, kBins / 64 + 1> filled_bins_{};
  std::array<BlockId, kBins> bins_{};
  // By address. Stretches never touch, so no two edges share one.
  absl::flat_hash_map<uint64_t, BlockId> edges_;
};

[[gnu::always_inline]] inline uint32_t Heap::NextFilledBin(uint32_t bin) const {
  const uint64_t* word = &filled_bins_[bin / 64];
  uint64_t bits = *word >> (bin % 64);
  while (bits == 0) {
    bin = (bin | 63) + 1;
    bits = *++word;
  }
  return bin + std::countr_zero(bits);
}

template <typename Visit>
void Heap::ForEachFree(uint64_t min_size, Visit visit) const {
  for (uint32_t bin = NextFilledBin(BinOf(min_size)); bin != kLastBin;
       bin = NextFilledBin(bin + 1)) {
    for (BlockId id = bins_[bin]; id != kNoBlock; id = blocks_[id].next_free) {
      if (blocks_[id].size >= min_size) visit(id, range(id));
    }
  }
}

template <typename Visit>
void Heap::ForEachJoinable(uint64_t min_size, Visit visit) const {
  ForEachFree(min_size, visit);
  for (const auto& [address, edge] : edges_) {
    const bool opens = blocks_[edge].below == kNoBlock;
    const BlockId id = opens ? blocks_[edge].above : blocks_[edge].below;
    const bool seen_from_below = !opens && blocks_[blocks_[id].below].size == 0;
    if (IsFree(id) && blocks_[id].size < min_size && !seen_from_below) {
      visit(id, range(id));
    }
  }
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_HEAP_H_
