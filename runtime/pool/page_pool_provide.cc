// One rung of the ladder on a PagePool, from the cheapest way to place a buffer
// to the dearest.

#include <algorithm>
#include <utility>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/page_pool.h"
#include "stowage/runtime/pool/stitch_plan.h"

namespace stowage {
namespace {

std::optional<Allocation> TryArena(Arena& arena, uint64_t size) {
  Allocation allocation;
  if (arena.TryAllocate(size, allocation)) return allocation;
  return std::nullopt;
}

bool Done(const absl::StatusOr<std::optional<Allocation>>& provided) {
  return !provided.ok() || provided->has_value();
}

}  // namespace

Pool::Provided PagePool::Provide(const Request& request) {
  // What a stream freed is good for it again, whether or not it has passed.
  for (Arena* arena : {&request.arena, request.donor}) {
    if (arena == nullptr) continue;
    for (auto& batch : limbo().TakeLine(arena->clock().key())) {
      Adopt(*arena, std::move(batch));
    }
  }
  if (Provided cheap = ProvideCheaply(request); Done(cheap)) return cheap;
  std::optional<Allocation> placed;
  const auto place = [&] {
    placed = PlaceInFreeMemory(request);
    return placed.has_value();
  };
  const uint64_t first_size =
      request.arena.IsSmall(request.size)
          ? kGranule
          : std::min(PageSize(demand()), LargestPageUnder(ceiling()));
  if (Harvest(&request.arena, request.donor, request.effort, first_size,
              place)) {
    return placed;
  }
  if (Provided mapped = ProvideByMapping(request); Done(mapped)) return mapped;
  if (request.effort == Effort::kCalm) return std::nullopt;
  return ProvideByWaiting(request);
}

// Leaves the free memory surveyed.
Pool::Provided PagePool::ProvideCheaply(const Request& request) {
  Arena& arena = request.arena;
  if (auto placed = TryArena(arena, request.size)) return placed;
  if (arena.IsSmall(request.size)) return ProvideSmallCheaply(request);
  if (auto placed = PlaceInFreeMemory(request)) return placed;

  if (!source_->joins_pages()) return std::nullopt;

  Range site = SiteForRun(arena.PaddedSize(request.size));
  if (!WithinBudget(site.size())) return std::nullopt;
  // Under a limit, pages end where buffers do, so that a freed buffer leaves
  // whole pages.
  const uint64_t page = PageSize(demand());
  if (!site.empty() && site.size() < page && limit() == kNoLimit &&
      WithinBudget(page)) {
    site.end = std::min(site.begin + page, pages_.gaps().at(site.begin));
  }
  return GrowAndPlace(request, site);
}

// A small heap keeps what it gets, and so pins any large page that it has a
// part of. It takes such a part last, and then one that no large block could
// want.
Pool::Provided PagePool::ProvideSmallCheaply(const Request& request) {
  Arena& arena = request.arena;
  Heap& heap = arena.small().heap();
  const uint64_t padded = arena.PaddedSize(request.size);
  const uint64_t step = SmallHeapStep(heap.size());
  const auto take_from = [&](Heap& settled, uint64_t less_than) {
    const BlockId id = settled.Find(padded);
    if (id == kNoBlock) return false;
    const Range spare = settled.range(id).AlignedTo(arena.alignment());
    if (spare.size() < padded || spare.size() >= less_than) return false;
    // Doubling, so that a heap that was harvested is soon whole again.
    const Range taken =
        spare.Front(std::max(step, RoundDown(heap.size(), kGranule)));
    heap.Add(settled.Remove(settled.Carve(id, taken)));
    return true;
  };
  if (take_from(settled_small_, kNoLimit)) return TryArena(arena, request.size);
  // Heaps that are a trifle of the pool may take it a little past its budget.
  const uint64_t allowance = small_heap_allowance();
  if (WithinBudget(step) ||
      (heap.size() < allowance && HeldForSmallBlocks() < 3 * allowance)) {
    Provided grown = GrowAndPlace(request, SiteForSmallHeap(step));
    if (Done(grown)) return grown;
  }
  if (!take_from(settled_large_, kGranule)) arena.small().EmptyCache();
  if (auto placed = TryArena(arena, request.size)) return placed;
  return PlaceInFreeMemory(request);
}

// Needs the free memory surveyed.
Pool::Provided PagePool::ProvideByMapping(const Request& request) {
  if (!source_->joins_pages()) return ProvideOnIsland(request);
  if (request.arena.IsSmall(request.size)) {
    const uint64_t step =
        request.effort == Effort::kCalm
            ? LeastSmallHeapStep(request.arena.small().heap().size())
            : kGranule;
    return GrowAndPlace(request, SiteForSmallHeap(step));
  }
  const uint64_t padded = request.arena.PaddedSize(request.size);
  StitchPlan plan = PlanStitch(free_, pages_, padded);
  const Range site = SiteForRun(padded);
  if (!site.empty() && site.size() <= RoundUp(plan.deficit, kGranule)) {
    return GrowAndPlace(request, site);
  }
  while (plan.deficit > 0) {
    STOWAGE_ASSIGN_OR_RETURN(const bool grown, GrowAnywhere(plan.deficit));
    if (!grown) return std::nullopt;
    if (auto placed = PlaceInFreeMemory(request)) return placed;
    plan = PlanStitch(free_, pages_, padded);
  }
  absl::StatusOr<Window> window = aliases_.Stitch(std::move(plan.pieces));
  if (KindOf(window.status()) == ErrorKind::kOutOfMemory) return std::nullopt;
  STOWAGE_RETURN_IF_ERROR(window.status());
  return PlaceInWindow(request, *std::move(window));
}

// Waits for as few other streams as will do.
Pool::Provided PagePool::ProvideByWaiting(const Request& request) {
  const std::shared_ptr<Stream>& stream = request.arena.clock().stream();
  Provided provided = std::nullopt;
  for (auto& batch : limbo().TakeAll()) {
    Event* event = batch.fence->event();
    absl::StatusOr<bool> waits = false;
    if (!Done(provided) && stream != nullptr) waits = stream->Wait(*event);
    if (!waits.ok()) provided = waits.status();
    if (!waits.value_or(false)) {
      limbo().Push(std::move(batch));
      continue;
    }
    Adopt(request.arena, std::move(batch));
    provided = PlaceInFreeMemory(request);
    if (!Done(provided)) provided = ProvideByMapping(request);
  }
  return provided;
}

// The arena's stream is behind the batch's fence. What is too ragged for the
// arena's alignment goes back to limbo.
void PagePool::Adopt(Arena& arena, Limbo::Entry batch) {
  std::vector<Range> ragged;
  for (const Range range : batch.item) {
    const Range usable = range.AlignedTo(arena.alignment());
    if (usable.empty()) {
      ragged.push_back(range);
      continue;
    }
    arena.AdoptUnfenced(
        IsForSmallBlocks(usable) ? arena.small().heap() : arena.large(),
        usable);
    for (const Range end :
         {Range{range.begin, usable.begin}, Range{usable.end, range.end}}) {
      if (!end.empty()) ragged.push_back(end);
    }
  }
  if (!ragged.empty())
    limbo().Push({std::move(batch.fence), std::move(ragged)});
}

// A heap packs best when it sees all the free memory, and in a tight pool that
// decides how much must be stitched. But memory in an arena costs the other
// streams a fence, so it is for a stream that has the pool to itself.
bool PagePool::ShouldTakeAll(const Request& request) const {
  Arena& arena = request.arena;
  return request.alone && !arena.IsSmall(request.size) &&
         arena.clock().reach() != Reach::kNever &&
         Budgeted() <= demand() + demand() / 8;
}

void PagePool::TakeAllSettled(Arena& arena) {
  free_.Clear();
  free_.Include(settled_large_, kMinAlignment);
  free_.Seal(arena.alignment());
  for (const Range run : free_.runs()) {
    free_.Take(run);
    arena.large().Add(run);
  }
}

void PagePool::SurveyFreeMemory(const Request& request) {
  const bool calm = request.effort == Effort::kCalm;
  const uint64_t min_size = calm ? kSmallLimit : kMinAlignment;
  free_.Clear();
  free_.Include(settled_large_, min_size);
  free_.Include(settled_small_, min_size);
  for (Arena* arena : {&request.arena, request.donor}) {
    if (arena == nullptr) continue;
    free_.Include(arena->large(), min_size);
    if (!calm || arena->SmallHeapSpares(small_heap_allowance())) {
      arena->small().EmptyCache();
      free_.Include(arena->small().heap(), min_size);
    }
  }
  free_.Seal(request.arena.alignment());
}

void PagePool::TakeSurveyed(const Request& request, Range part) {
  const auto donor_size = [donor = request.donor] {
    return donor ? donor->large().size() + donor->small().heap().size() : 0;
  };
  const uint64_t before = donor_size();
  free_.Take(part);
  if (donor_size() != before) NoteDonation(request);
}

// Makes no driver call. Leaves the free memory surveyed if it fails.
std::optional<Allocation> PagePool::PlaceInFreeMemory(const Request& request) {
  if (ShouldTakeAll(request)) TakeAllSettled(request.arena);
  SurveyFreeMemory(request);
  const uint64_t padded = request.arena.PaddedSize(request.size);
  if (const Range run = free_.BestFit(padded); !run.empty()) {
    return PlaceInRun(request, run);
  }
  if (request.arena.IsSmall(request.size)) return std::nullopt;
  std::optional<Window> window = aliases_.Find(free_, padded);
  if (!window) return std::nullopt;
  return PlaceInWindow(request, *std::move(window));
}

Allocation PagePool::PlaceInRun(const Request& request, Range run) {
  Arena& arena = request.arena;
  const uint64_t padded = arena.PaddedSize(request.size);
  if (arena.IsSmall(request.size)) {
    Heap& heap = arena.small().heap();
    const Range chunk = run.Front(SmallHeapStep(heap.size()));
    TakeSurveyed(request, chunk);
    heap.Add(chunk);
    Allocation allocation;
    arena.TryAllocate(request.size, allocation);
    return allocation;
  }
  // A stream gets more than it asks for, in step with what it has, so that it
  // comes back only a logarithmic number of times. A graph would keep the rest.
  Heap& heap = arena.large();
  const bool generous =
      request.effort == Effort::kCalm && arena.clock().reach() != Reach::kNever;
  const uint64_t extra =
      generous ? RoundDown(heap.size() / 2, arena.alignment()) : 0;
  const Range grant = run.Front(padded + extra);
  TakeSurveyed(request, grant);
  return arena.Admit(run.begin, request.size,
                     heap.Carve(heap.Add(grant), run.Front(padded)));
}

Allocation PagePool::PlaceInWindow(const Request& request, Window window) {
  std::sort(window.pieces.begin(), window.pieces.end(),
            [](Range a, Range b) { return a.begin < b.begin; });
  for (const Range piece : window.pieces) TakeSurveyed(request, piece);
  Heap& heap = request.arena.large();
  std::vector<BlockId> blocks;
  blocks.reserve(window.pieces.size());
  for (const Range piece : window.pieces) {
    blocks.push_back(heap.Carve(heap.Add(piece), piece));
  }
  return request.arena.AdmitStitched(window.address, request.size,
                                     std::move(blocks), std::move(window.use));
}

Pool::Provided PagePool::GrowAndPlace(const Request& request, Range site) {
  STOWAGE_ASSIGN_OR_RETURN(const bool grown, Grow(site));
  if (!grown) return std::nullopt;
  if (request.arena.IsSmall(request.size)) {
    request.arena.small().heap().Add(site);
    return TryArena(request.arena, request.size);
  }
  Settle(site);
  SurveyFreeMemory(request);
  return PlaceInRun(request, free_.RunAt(site.begin));
}

}  // namespace stowage
