#ifndef STOWAGE_RUNTIME_POOL_RANGE_H_
#define STOWAGE_RUNTIME_POOL_RANGE_H_

#include <algorithm>
#include <cstdint>

namespace stowage {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

// Every page's address and size is a multiple of this.
inline constexpr uint64_t kGranule = 2 * kMiB;

// Every block's address and size is a multiple of this.
inline constexpr uint64_t kMinAlignment = 256;

// `unit` is a power of two.
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) {
  return value & ~(unit - 1);
}
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return RoundDown(value + unit - 1, unit);
}

// The addresses from `begin` up to, but not including, `end`.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool Overlaps(Range other) const {
    return begin < other.end && other.begin < end;
  }
  bool Contains(Range other) const {
    return begin <= other.begin && other.end <= end;
  }
  // The largest part that starts and ends on multiples of `unit`.
  Range AlignedTo(uint64_t unit) const {
    const uint64_t first = RoundUp(begin, unit);
    return {first, std::max(first, RoundDown(end, unit))};
  }
  // Empty if they do not overlap.
  Range Overlap(Range other) const {
    const uint64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  Range Front(uint64_t bytes) const {
    return {begin, std::min(end, begin + bytes)};
  }

  friend bool operator==(Range, Range) = default;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_RANGE_H_
