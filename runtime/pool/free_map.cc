#include "stowage/runtime/pool/free_map.h"

#include <algorithm>

namespace stowage {

void FreeMap::Include(Heap& heap, uint64_t min_size) {
  heap.ForEachJoinable(min_size, [&](BlockId id, Range range) {
    extents_.push_back({range, &heap, id});
  });
}

void FreeMap::Seal(uint64_t alignment) {
  std::sort(extents_.begin(), extents_.end(),
            [](const Extent& a, const Extent& b) {
              return a.range.begin < b.range.begin;
            });
  runs_.clear();
  for (const Extent& extent : extents_) {
    if (!runs_.empty() && runs_.back().end == extent.range.begin) {
      runs_.back().end = extent.range.end;
    } else {
      runs_.push_back(extent.range);
    }
  }
  for (Range& run : runs_) run = run.AlignedTo(alignment);
  std::erase_if(runs_, [](Range run) { return run.empty(); });
}

Range FreeMap::RunAt(uint64_t address) const {
  const auto run = std::partition_point(
      runs_.begin(), runs_.end(), [&](Range r) { return r.end <= address; });
  return run != runs_.end() && run->begin <= address ? *run : Range{};
}

Range FreeMap::BestFit(uint64_t size) const {
  Range best;
  for (const Range run : runs_) {
    if (run.size() >= size && (best.empty() || run.size() < best.size())) {
      best = run;
    }
  }
  return best;
}

void FreeMap::Take(Range part) {
  auto extent = std::partition_point(
      extents_.begin(), extents_.end(),
      [&](const Extent& e) { return e.range.end <= part.begin; });
  for (; extent != extents_.end() && extent->range.Overlaps(part); ++extent) {
    const Range overlap = part.Overlap(extent->range);
    extent->heap->Remove(extent->heap->Carve(extent->id, overlap));
  }
}

}  // namespace stowage
