#ifndef STOWAGE_RUNTIME_POOL_COMPACTION_PLAN_H_
#define STOWAGE_RUNTIME_POOL_COMPACTION_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

struct Move {
  // Among the movable blocks.
  size_t index;
  Range to;
};

// Moves that leave as many of `pages` empty as it can find. Each goes into
// `free` memory, so they need no new page, and any of them may be left undone.
// `pages` and `free` are in order of address. What is neither free nor
// `movable` stays where it is.
std::vector<Move> PlanCompaction(absl::Span<const Range> pages,
                                 absl::Span<const Range> free,
                                 absl::Span<const Range> movable,
                                 uint64_t alignment);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_COMPACTION_PLAN_H_
