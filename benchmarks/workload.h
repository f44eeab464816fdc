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

// One for each thread, and the same for every allocator.
std::vector<Workload> MakeWorkloads(const ChurnCase& churn_case);

// 100,000 buffers of 4 KiB to 1 MiB, of which a random nine tenths are freed.
struct SparseCase {
  const char* name;
  bool log_uniform;
};

inline constexpr SparseCase kSparseCases[] = {{"uniform", false},
                                              {"log_uniform", true}};

struct SparseWorkload {
  explicit SparseWorkload(const SparseCase& sparse_case);

  std::vector<TraceEvent> fill;
  std::vector<TraceEvent> frees;
  // Those of `fill` that stay live, and their bytes.
  std::vector<TraceEvent> survivors;
  uint64_t live_bytes = 0;
};

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_WORKLOAD_H_
