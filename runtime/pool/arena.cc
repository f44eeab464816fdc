#include "stowage/runtime/pool/arena.h"

#include <algorithm>
#include <utility>

#include "stowage/runtime/pool/tracker.h"

namespace stowage {
namespace {

// Sorts the ranges and joins those that touch.
void Coalesce(std::vector<Range>& ranges) {
  std::sort(ranges.begin(), ranges.end(),
            [](Range a, Range b) { return a.begin < b.begin; });
  size_t kept = 0;
  for (const Range range : ranges) {
    if (kept > 0 && range.begin <= ranges[kept - 1].end) {
      ranges[kept - 1].end = std::max(ranges[kept - 1].end, range.end);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
}

using Parts = std::vector<std::pair<BlockId, Range>>;

// The parts of the heap's free blocks that lie outside `keep`, which is
// coalesced. Blocks are chosen as by Heap::ForEachJoinable.
Parts FreePartsOutside(const Heap& heap, uint64_t min_size,
                       const std::vector<Range>& keep) {
  Parts parts;
  heap.ForEachJoinable(min_size, [&](BlockId id, Range free) {
    auto kept = std::partition_point(
        keep.begin(), keep.end(),
        [&](Range range) { return range.end <= free.begin; });
    while (!free.empty()) {
      const Range skip = kept != keep.end() && kept->Overlaps(free)
                             ? *kept++
                             : Range{free.end, free.end};
      const Range part{free.begin, skip.begin};
      if (!part.empty()) parts.emplace_back(id, part);
      free.begin = skip.end;
    }
  });
  return parts;
}

}  // namespace

Arena::Arena(std::shared_ptr<Stream> stream, Reach reach, uint64_t alignment,
             PeakTracker& peak)
    : alignment_mask_(alignment - 1),
      largest_small_(kSmallLimit - std::min(alignment, kSmallLimit)),
      clock_(std::move(stream), reach),
      peak_(peak) {}

Allocation Arena::Admit(uint64_t address, uint64_t size, BlockId block) {
  usage_.other_padded.Add(PaddedSize(size));
  Count(address, size);
  return {address, size, block};
}

Allocation Arena::AdmitStitched(uint64_t address, uint64_t size,
                                std::vector<BlockId> pieces,
                                std::shared_ptr<AliasUse> use) {
  use->Begin();
  stitches_.emplace(address, Stitch{std::move(pieces), std::move(use)});
  return Admit(address, size, kNoBlock);
}

Allocation Arena::AdmitLent(uint64_t address, uint64_t size, Lender& lender) {
  lenders_.emplace(address, &lender);
  usage_.lent.Add(LentSize(size));
  usage_.other_padded.Add(LentSize(size));
  Count(address, size);
  return {address, size, kNoBlock};
}

Lender* Arena::LenderOf(uint64_t address) const {
  const auto it = lenders_.find(address);
  return it == lenders_.end() ? nullptr : it->second;
}

void Arena::Resize(Allocation& allocation, uint64_t size) {
  const uint64_t before = std::exchange(allocation.size, size);
  // These differences wrap round for a shrink, and the sums wrap back.
  usage_.lent.Add(LentSize(size) - LentSize(before));
  usage_.other_padded.Add(LentSize(size) - LentSize(before));
  usage_.requested.Add(size - before);
  usage_.live.Add(size - before);
  if (usage_.live.get() > usage_.ceiling.get()) peak_.Raise(usage_);
  const uint64_t address = allocation.address;
  TrackChange({address, address + before}, {address, address + size});
}

void Arena::Move(Allocation& allocation, Range to) {
  const uint64_t size = allocation.size;
  Heap& heap = IsSmall(size) ? small_.heap() : large_;
  const Range from = heap.range(allocation.block);
  heap.Free(allocation.block);
  if (clock_.logs_frees()) clock_.LogFree(from);
  allocation.address = to.begin;
  allocation.block = heap.Carve(heap.Add(to), to);
  TrackChange(from.Front(size), to.Front(size));
}

void Arena::FreeOutsideHeaps(uint64_t address, uint64_t size) {
  if (address == 0) return;
  if (const auto lent = lenders_.extract(address)) {
    Uncount(size, LentSize(size));
    usage_.lent.Subtract(LentSize(size));
    if (clock_.logs_frees()) clock_.DemandTick();
    lent.mapped()->TakeBack(address, clock_.NextFenceHolding(size));
    return;
  }
  const uint64_t padded = PaddedSize(size);
  Uncount(size, padded);
  const auto stitch = stitches_.extract(address);
  if (stitch.empty()) {
    loose_frees_.push_back({address, address + padded});
    return;
  }
  for (const BlockId piece : stitch.mapped().pieces) {
    if (clock_.logs_frees()) clock_.LogFree(large_.range(piece));
    large_.Free(piece);
  }
  stitch.mapped().use->End(clock_.NextFence());
}

void Arena::ReportTo(Tracker& tracker) {
  tracker_ = tracker.on() ? &tracker : nullptr;
}

uint64_t Arena::StreamName() const {
  return clock_.stream() != nullptr ? clock_.stream()->name() : 0;
}

void Arena::TrackAllocation(uint64_t address, uint64_t size) {
  if (!tracker_->Allocated(address, size, StreamName())) tracker_ = nullptr;
}

void Arena::TrackFree(uint64_t address, uint64_t size) {
  if (!tracker_->Freed(address, size, StreamName())) tracker_ = nullptr;
}

void Arena::TrackChange(Range before, Range after) {
  if (tracker_ != nullptr && !tracker_->Changed(before, after, StreamName())) {
    tracker_ = nullptr;
  }
}

void Arena::ForEachPiece(absl::FunctionRef<void(uint64_t, Range)> visit) {
  for (const auto& [address, stitch] : stitches_) {
    for (const BlockId id : stitch.pieces) visit(address, large_.range(id));
  }
}

void Arena::AdoptUnfenced(Heap& heap, Range range) {
  heap.Add(range);
  if (clock_.logs_frees()) clock_.LogFree(range);
}

std::vector<Range> Arena::RemoveFenced(uint64_t min_size, bool small_too) {
  std::vector<Range> removed;
  std::vector<Range>& unfenced = clock_.unfenced();
  Coalesce(unfenced);
  const auto remove_from = [&](Heap& heap) {
    for (const auto& [id, part] : FreePartsOutside(heap, min_size, unfenced)) {
      removed.push_back(heap.Remove(heap.Carve(id, part)));
    }
  };
  remove_from(large_);
  if (small_too) {
    small_.EmptyCache();
    remove_from(small_.heap());
  }
  return removed;
}

}  // namespace stowage
