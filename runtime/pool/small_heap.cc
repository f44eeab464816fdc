#include "stowage/runtime/pool/small_heap.h"

namespace stowage {

constinit const SmallHeap::Tables SmallHeap::kTables = [] {
  Tables tables;
  for (uint64_t size = 0; size < kSmallLimit; size += kMinAlignment) {
    const uint64_t rounded = RoundUp(size, uint64_t{1} << BinShift(size));
    tables.bins[size / kMinAlignment] = BinOf(rounded);
    tables.sizes[BinOf(rounded)] = rounded;
  }
  return tables;
}();

BlockId SmallHeap::AllocateUncached(SizeClass size_class) {
  return heap_.Allocate(size_class.size);
}

void SmallHeap::FreeUncached(BlockId id) { heap_.Free(id); }

}  // namespace stowage
