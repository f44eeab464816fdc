// How a PagePool grows on a source that cannot join pages. Each page is an
// island with unmapped addresses on both sides, so free blocks never merge
// across two, and no buffer can span them.

#include <algorithm>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {

Range PagePool::SiteForIsland(uint64_t size) const {
  for (const auto& [begin, end] : pages_.gaps()) {
    const uint64_t start = begin + kGranule;
    const Range site{start, start + RoundUp(size, kGranule)};
    if (site.end + kGranule <= end) return site;
  }
  return {};
}

Pool::Provided PagePool::ProvideOnIsland(const Request& request) {
  const uint64_t padded = request.arena.PaddedSize(request.size);
  // Free islands that were too small for this request would otherwise pile up
  // under a job whose buffers keep growing.
  if (request.effort != Effort::kCalm ||
      pages_.held() + padded >
          IslandBudget(std::max(demand(), preallocated()))) {
    STOWAGE_RETURN_IF_ERROR(ReleaseSurveyedIslands());
  }
  const bool is_tight = limit() != kNoLimit || request.effort != Effort::kCalm;
  return GrowAndPlace(request,
                      SiteForIsland(is_tight ? padded : IslandSize(padded)));
}

absl::Status PagePool::ReleaseSurveyedIslands() {
  const std::vector<Range> runs = free_.runs();
  for (const Range run : runs) {
    if (pages_.Outer(run) != run) continue;
    STOWAGE_RETURN_IF_ERROR(pages_.Release(run));
    free_.Take(run);
  }
  return absl::OkStatus();
}

}  // namespace stowage
