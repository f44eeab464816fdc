// Synthetic workloads, generated before any clock starts.

#ifndef STOWAGE_BENCHMARKS_WORKLOAD_H_
#define STOWAGE_BENCHMARKS_WORKLOAD_H_

#include <cstdint>
#include <vector>

#include "stowage/tools/trace.h"

namespace stowage::bench {

// Each thread has its own stream and `live` buffers of log-uniform size, and
// replaces one at random, again and again.
struct ChurnCase {
  const char* name;
  uint32_t live;
  uint64_t smallest;
  uint64_t largest;
  uint32_t threads = 1;
};

inline constexpr ChurnCase kChurnCases[] = {
    {"pair_1kib", 1, 1 << 10, 1 << 10},
    {"pair_64mib", 1, 64 << 20, 64 << 20},
    {"churn_1k", 1'000, 256, 16 << 20},
    {"churn_100k", 100'000, 256, 256 << 10},
    {"threads_8", 1'000, 256, 1 << 20, 8},
    {"threads_1", 1'000, 256, 1 << 20},
    // Smaller buffers, so that a million of them fit on any card.
    {"scale_100k", 100'000, 256, 16 << 10},
    {"scale_1m", 1'000'000, 256, 16 << 10},
};

struct Workload {
  // Allocates each slot in turn.
  std::vector<TraceEvent> fill;
  // Pairs of a free and an allocation of one slot. It may be repeated, and left
  // after any pair.
  std::vector<TraceEvent> churn;
  std::vector<TraceEvent> drain;
};

// The same for every allocator, and different for each stream.
Workload MakeWorkload(const ChurnCase& churn_case, uint32_t stream);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_WORKLOAD_H_
