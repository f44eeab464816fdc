#ifndef STOWAGE_RUNTIME_POOL_FREE_MAP_H_
#define STOWAGE_RUNTIME_POOL_FREE_MAP_H_

#include <cstdint>
#include <vector>

#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// The free memory of several heaps, seen as one address-ordered list of runs.
// The heaps may change only through Take while the map is in use.
class FreeMap {
 public:
  // Build it with Clear, any number of Includes, and Seal. Blocks below
  // `min_size` are left out, unless they may adjoin another heap's or a gap.
  void Clear() { extents_.clear(); }
  void Include(Heap& heap, uint64_t min_size);
  void Seal(uint64_t alignment);

  // Aligned, and never touching.
  const std::vector<Range>& runs() const { return runs_; }
  // The run that holds `address`, or an empty range.
  Range RunAt(uint64_t address) const;
  // The smallest run of at least `size` bytes, or an empty range.
  Range BestFit(uint64_t size) const;

  // Removes part of a run from the heaps that have it. Parts are taken in
  // address order, and the runs are out of date afterwards.
  void Take(Range part);

 private:
  struct Extent {
    Range range;
    Heap* heap;
    BlockId id;
  };

  std::vector<Extent> extents_;
  std::vector<Range> runs_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_FREE_MAP_H_
