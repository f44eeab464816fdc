// Keeps the fullest pages, just enough of them to hold everything, and fits the
// blocks of the others into their holes, largest first.

#include "stowage/runtime/pool/compaction_plan.h"

#include <algorithm>
#include <numeric>

#include "stowage/runtime/pool/heap.h"

namespace stowage {
namespace {

// The part of a sorted list whose ranges overlap `range`.
template <typename T, typename RangeOf>
absl::Span<T> Overlapping(absl::Span<T> sorted, Range range, RangeOf range_of) {
  const auto first = std::ranges::partition_point(
      sorted, [&](const T& item) { return range_of(item).end <= range.begin; });
  const auto last = std::ranges::partition_point(
      sorted, [&](const T& item) { return range_of(item).begin < range.end; });
  return {first, static_cast<size_t>(last - first)};
}

class Planner {
 public:
  Planner(absl::Span<const Range> pages, absl::Span<const Range> free,
          absl::Span<const Range> movable, uint64_t alignment)
      : free_(free), movable_(movable), alignment_(alignment) {
    for (const Range page : pages) pages_.push_back({page});
    for (const Range run : free) {
      largest_hole_ = std::max(largest_hole_, run.size());
      for (PageUse& page : PagesOf(run)) {
        page.free += run.Overlap(page.range).size();
      }
    }
    for (const Range block : movable) {
      if (block.size() > largest_hole_) continue;
      for (PageUse& page : PagesOf(block)) {
        page.movable += block.Overlap(page.range).size();
      }
    }
  }

  std::vector<Move> Plan() {
    KeepEnoughPages();
    std::vector<size_t> order(movable_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](size_t a, size_t b) {
      return std::pair(movable_[a].size(), movable_[a].begin) >
             std::pair(movable_[b].size(), movable_[b].begin);
    });
    std::vector<Move> moves;
    for (const size_t index : order) {
      if (const Range to = Rehouse(movable_[index]); !to.empty()) {
        moves.push_back({index, to});
      }
    }
    std::erase_if(moves, [&](const Move& move) {
      return CostOfKeeping(movable_[move.index]) == 0;
    });
    return moves;
  }

 private:
  struct PageUse {
    Range range;
    uint64_t free = 0;
    uint64_t movable = 0;
    bool kept = false;
  };

  absl::Span<PageUse> PagesOf(Range range) {
    return Overlapping(absl::MakeSpan(pages_), range,
                       [](const PageUse& page) { return page.range; });
  }

  void Keep(PageUse& page) {
    if (std::exchange(page.kept, true)) return;
    for (const Range run :
         Overlapping(free_, page.range, [](Range r) { return r; })) {
      const Range hole = run.Overlap(page.range).AlignedTo(alignment_);
      if (!hole.empty()) holes_.Add(hole);
    }
  }

  void KeepEnoughPages() {
    int64_t homeless = 0;
    for (PageUse& page : pages_) {
      if (page.free + page.movable < page.range.size()) {
        Keep(page);
        homeless -= static_cast<int64_t>(page.free);
      } else {
        spares_.push_back(&page);
        homeless += static_cast<int64_t>(page.movable);
      }
    }
    std::ranges::stable_sort(spares_, {}, [](const PageUse* page) {
      return static_cast<double>(page->free) /
             static_cast<double>(page->range.size());
    });
    for (PageUse* page : spares_) {
      const auto size = static_cast<int64_t>(page->range.size());
      if (size > homeless) continue;
      Keep(*page);
      homeless -= size;
    }
    std::ranges::stable_sort(spares_, std::greater(), [](const PageUse* page) {
      return page->range.size();
    });
  }

  uint64_t CostOfKeeping(Range block) {
    uint64_t bytes = 0;
    for (const PageUse& page : PagesOf(block)) {
      if (!page.kept) bytes += page.range.size();
    }
    return bytes;
  }

  // Empty if the block is to stay. Where no hole fits, one more page is kept:
  // the block's own, or a smaller one for its holes.
  Range Rehouse(Range block) {
    while (const uint64_t cost = CostOfKeeping(block)) {
      if (const BlockId hole = holes_.Allocate(block.size())) {
        return holes_.range(hole);
      }
      while (!spares_.empty() && spares_.back()->kept) spares_.pop_back();
      if (!spares_.empty() && spares_.back()->range.size() < cost &&
          spares_.back()->free >= 2 * block.size()) {
        Keep(*spares_.back());
      } else {
        for (PageUse& page : PagesOf(block)) Keep(page);
      }
    }
    return {};
  }

  const absl::Span<const Range> free_;
  const absl::Span<const Range> movable_;
  const uint64_t alignment_;
  uint64_t largest_hole_ = 0;
  std::vector<PageUse> pages_;
  // The pages that could be emptied. Once blocks are being placed, the smallest
  // is last.
  std::vector<PageUse*> spares_;
  // The free memory of the kept pages.
  Heap holes_;
};

}  // namespace

std::vector<Move> PlanCompaction(absl::Span<const Range> pages,
                                 absl::Span<const Range> free,
                                 absl::Span<const Range> movable,
                                 uint64_t alignment) {
  return Planner(pages, free, movable, alignment).Plan();
}

}  // namespace stowage
