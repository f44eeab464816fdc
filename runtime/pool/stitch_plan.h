#ifndef STOWAGE_RUNTIME_POOL_STITCH_PLAN_H_
#define STOWAGE_RUNTIME_POOL_STITCH_PLAN_H_

#include <cstdint>
#include <vector>

#include "stowage/runtime/pool/free_map.h"
#include "stowage/runtime/pool/page_table.h"

namespace stowage {

// Free pieces that make one buffer when their pages are mapped in a row. Each
// but the first starts on a page boundary, and each but the last ends on one.
struct StitchPlan {
  std::vector<Range> pieces;
  // By how many bytes the pieces fall short of the buffer.
  uint64_t deficit = 0;
};

// Uses the largest runs, so that small holes stay for small buffers.
StitchPlan PlanStitch(const FreeMap& free, const PageTable& pages,
                      uint64_t size);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_STITCH_PLAN_H_
