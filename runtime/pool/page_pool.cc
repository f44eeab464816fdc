// How a PagePool takes pages and gives them back. page_pool_provide.cc places
// buffers in them.

#include "stowage/runtime/pool/page_pool.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/compaction_plan.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {

absl::StatusOr<std::shared_ptr<PagePool>> PagePool::Create(
    std::unique_ptr<PageSource> source) {
  // Twice the capacity leaves room to grow past the gaps that trims leave.
  STOWAGE_ASSIGN_OR_RETURN(
      const Range home,
      source->ReserveAddresses(2 * RoundUp(source->capacity(), kGranule)));
  return std::shared_ptr<PagePool>(new PagePool(std::move(source), home));
}

PagePool::PagePool(std::unique_ptr<PageSource> source, Range home)
    : Pool(source->capacity()),
      source_(std::move(source)),
      pages_(*source_, home),
      aliases_(*source_, pages_) {}

PagePool::~PagePool() {
  DropBroker();
  if (inherited()) return;
  // A device that cannot be drained has failed, and runs no more work.
  if (Budgeted() > 0) Insist([&] { return source_->Drain(); }).IgnoreError();
  annexes_.clear();
  aliases_.ReleaseAll();
  pages_.ReleaseAll();
}

absl::Status PagePool::ChangeAccess(
    absl::FunctionRef<void(PageSource&)> change) {
  const std::lock_guard lock(mutex());
  change(*source_);
  absl::Status status;
  pages_.ForEachPage(pages_.home(), [&](Range range, Page) {
    if (status.ok()) status = source_->Allow(range);
  });
  for (const auto& annex : annexes_) status.Update(annex->pages().AllowAll());
  return status.ok() ? aliases_.AllowAll() : status;
}

void PagePool::ReadHeld(Statistics& statistics) {
  statistics.held_bytes = Held();
  for (const auto& annex : annexes_) {
    statistics.pending_bytes += annex->tail_bytes();
  }
  statistics.peak_held_bytes = peak_held_;
  statistics.remaps = aliases_.remaps();
  statistics.driver_calls = source_->calls();
}

std::vector<Range> PagePool::HeldRanges() {
  std::vector<Range> runs;
  Range rest = pages_.home();
  for (const auto& [begin, end] : pages_.gaps()) {
    if (rest.begin < begin) runs.push_back({rest.begin, begin});
    rest.begin = end;
  }
  if (!rest.empty()) runs.push_back(rest);
  for (const auto& annex : annexes_) {
    for (const Range page : annex->pages().List()) {
      if (annex->pages().At(page.begin).size == 0) continue;
      if (!runs.empty() && runs.back().end == page.begin) {
        runs.back().end = page.end;
      } else {
        runs.push_back(page);
      }
    }
  }
  std::ranges::sort(runs, {}, &Range::begin);
  return runs;
}

bool PagePool::WithinBudget(uint64_t growth) const {
  return Budgeted() + growth <= Budget(demand());
}

bool PagePool::IsForSmallBlocks(Range range) const {
  return range.begin >= pages_.home().begin + pages_.home().size() / 2;
}

uint64_t PagePool::HeldForSmallBlocks() const {
  if (!source_->joins_pages()) return pages_.held();
  const Range upper{pages_.home().end - pages_.home().size() / 2,
                    pages_.home().end};
  uint64_t held = upper.size();
  for (const auto& [begin, end] : pages_.gaps()) {
    if (upper.Overlaps({begin, end}))
      held -= upper.Overlap({begin, end}).size();
  }
  return held;
}

void PagePool::Settle(Range range) {
  (IsForSmallBlocks(range) ? settled_small_ : settled_large_).Add(range);
}

Range PagePool::SiteForRun(uint64_t size) const {
  Range best;
  for (const auto& [begin, end] : pages_.gaps()) {
    const uint64_t below = free_.RunAt(begin - 1).size();
    const Range site{begin, begin + RoundUp(size - below, kGranule)};
    if (site.end <= end && (best.empty() || site.size() < best.size())) {
      best = site;
    }
  }
  return best;
}

Range PagePool::SiteForSmallHeap(uint64_t size) const {
  if (!source_->joins_pages()) return SiteForIsland(size);
  if (pages_.gaps().empty()) return {};
  const auto [begin, end] = *pages_.gaps().rbegin();
  return {end - std::min(size, end - begin), end};
}

absl::StatusOr<uint64_t> PagePool::Room() {
  const uint64_t below_limit = limit() - Held();
  if (below_limit < kGranule) return 0;
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t available, source_->Available());
  return std::min(below_limit, available);
}

absl::StatusOr<bool> PagePool::Grow(Range site) {
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t room, Room());
  if (site.empty() || site.size() > room) return false;
  const uint64_t page_size =
      !source_->joins_pages()
          ? site.size()
          : std::min(PageSize(std::max(demand(), pages_.held() + site.size())),
                     LargestPageUnder(Held() + room));
  return TryGrow(site.size(), [&] { return pages_.Grow(site, page_size); });
}

absl::StatusOr<bool> PagePool::TryGrow(uint64_t bytes,
                                       absl::FunctionRef<absl::Status()> grow) {
  if (bytes > limit() - Held()) return false;
  const absl::Status status = grow();
  if (KindOf(status) == ErrorKind::kOutOfMemory) return false;
  STOWAGE_RETURN_IF_ERROR(status);
  peak_held_ = std::max(peak_held_, Held());
  return true;
}

absl::StatusOr<bool> PagePool::GrowAnywhere(uint64_t bytes) {
  bytes = RoundUp(bytes, kGranule);
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t room, Room());
  if (bytes > room) return false;
  while (bytes > 0) {
    // Pages are at most half of the home addresses, so there is a gap.
    const auto [begin, end] = *pages_.gaps().begin();
    const Range site = source_->joins_pages() ? Range{begin, end}.Front(bytes)
                                              : SiteForIsland(bytes);
    STOWAGE_ASSIGN_OR_RETURN(const bool grown, Grow(site));
    if (!grown) return false;
    Settle(site);
    bytes -= site.size();
  }
  return true;
}

absl::StatusOr<bool> PagePool::Reserve(uint64_t bytes) {
  return GrowAnywhere(bytes);
}

void PagePool::SurveySettled(uint64_t min_size, uint64_t alignment) {
  free_.Clear();
  free_.Include(settled_large_, min_size);
  free_.Include(settled_small_, min_size);
  free_.Seal(alignment);
}

absl::Status PagePool::ReleaseSettled(uint64_t enough) {
  SurveySettled(kGranule, kGranule);
  const auto is_settled = [&](Range page) {
    return free_.RunAt(page.begin).Contains(page);
  };
  std::vector<Range> unused;
  uint64_t bytes = 0;
  for (const Range run : free_.runs()) {
    pages_.ForEachPage(run, [&](Range page, Page) {
      if (bytes >= enough || !is_settled(page)) return;
      unused.push_back(page);
      bytes += page.size();
    });
  }
  // Only a trim lets go of aliases for no page's sake.
  if (unused.empty() && enough != kNoLimit) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(aliases_.Trim(is_settled));
  for (const Range page : unused) {
    STOWAGE_RETURN_IF_ERROR(pages_.Release(page));
    free_.Take(page);
  }
  return absl::OkStatus();
}

absl::Status PagePool::Pack(Arena& arena, Copy copy,
                            const std::vector<Allocation*>& movable) {
  std::vector<Range> pages;
  pages_.ForEachPage(pages_.home(),
                     [&](Range page, Page) { pages.push_back(page); });
  std::vector<Range> blocks;
  blocks.reserve(movable.size());
  for (const Allocation* block : movable) {
    blocks.push_back(
        {block->address, block->address + arena.PaddedSize(block->size)});
  }
  SurveySettled(kMinAlignment, kMinAlignment);
  std::vector<Move> moves =
      PlanCompaction(pages, free_.runs(), blocks, arena.alignment());
  std::ranges::sort(moves, {}, [](const Move& move) { return move.to.begin; });
  for (const Move& move : moves) {
    Allocation& block = *movable[move.index];
    STOWAGE_RETURN_IF_ERROR(copy(move.to.begin, block.address, block.size));
    free_.Take(move.to);
    arena.Move(block, move.to);
  }
  return absl::OkStatus();
}

}  // namespace stowage
