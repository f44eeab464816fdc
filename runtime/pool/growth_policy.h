// When a PagePool grows, and in what pages.
//
// The driver charges by the page, not by the byte, so large pages make growth
// and stitching cheap. But a page that holds any live byte cannot be lent to an
// alias, so large pages strand memory. Both costs are relative to the pool's
// size, and so are the pages.

#ifndef STOWAGE_RUNTIME_POOL_GROWTH_POLICY_H_
#define STOWAGE_RUNTIME_POOL_GROWTH_POLICY_H_

#include <algorithm>
#include <cstdint>

#include "stowage/runtime/pool/range.h"

namespace stowage {

// Device copies slow down on pages below this size.
inline constexpr uint64_t kCommonPageSize = 8 * kMiB;
inline constexpr uint64_t kMaxPageSize = 128 * kMiB;

// Up to this the pool grows; past it, only when the free memory of all streams
// cannot serve. `demand` is the highest live total so far.
constexpr uint64_t Budget(uint64_t demand) {
  return demand + demand / 64 + 2 * kGranule;
}

// Past this, the heaps give up free pages as annexes take new ones.
constexpr uint64_t AnnexBudget(uint64_t demand) {
  return Budget(demand) + demand / 16 + kMaxPageSize;
}
// A buffer that shrinks keeps less than this beyond its size.
inline constexpr uint64_t kMaxAnnexPageSize = 64 * kMiB;

// Memory that only a wait for the device can release is worth that wait once it
// passes this, and a quarter of the demand.
inline constexpr uint64_t kLeastStrandedForDrain = 512 * kMiB;

// The page for a pool of `scale` bytes.
constexpr uint64_t PageSize(uint64_t scale) {
  return std::clamp(RoundDown(scale / 128, kGranule), kCommonPageSize,
                    kMaxPageSize);
}
// Near the most that a pool can hold, stranded memory is what counts.
constexpr uint64_t LargestPageUnder(uint64_t ceiling) {
  return std::max(kGranule, RoundDown(ceiling / 512, kGranule));
}

// Where pages cannot be joined: the page for a request of `size` bytes, which
// several such fill; and how much is held before free pages are given back.
constexpr uint64_t IslandSize(uint64_t size) {
  return size * std::max<uint64_t>(1, kCommonPageSize / size);
}
constexpr uint64_t IslandBudget(uint64_t demand) {
  return 2 * demand + 2 * kMaxPageSize;
}

// How much a small heap of `size` bytes takes at a time: past the budget, which
// its padding alone can nearly fill, and within it.
constexpr uint64_t LeastSmallHeapStep(uint64_t size) {
  return std::clamp(RoundDown(size / 128, kGranule), kGranule, kMaxPageSize);
}
constexpr uint64_t SmallHeapStep(uint64_t size) {
  return std::max(RoundDown(std::min(size / 16, kCommonPageSize), kGranule),
                  LeastSmallHeapStep(size));
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_GROWTH_POLICY_H_
