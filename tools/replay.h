// Finds out how much memory a trace needs, and what its allocations cost.

#ifndef STOWAGE_TOOLS_REPLAY_H_
#define STOWAGE_TOOLS_REPLAY_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/runtime/statistics.h"
#include "stowage/tools/trace.h"

namespace stowage {

// One from an empty pool, then three warm ones.
inline constexpr int kReplayPasses = 4;

struct ReplayOptions {
  // The host backend has the same page sizes and policy, and touches no page.
  enum class Backend { kHost, kCuda };

  Backend backend = Backend::kHost;
  int device = 0;
  uint64_t limit = kNoLimit;
};

struct ReplayReport {
  // The pool after the first pass, which is the job as it was recorded.
  Statistics first_pass;
  Statistics all_passes;
  // Host time for an allocation and its free: in the first pass, and the median
  // of the others.
  double cold_ns_per_pair = 0;
  double ns_per_pair = 0;
};

// Plays the trace on a pool of its own, with a storage for each stream. Fails
// with kOutOfMemory or kNeverFits, naming the allocation, if it does not fit.
absl::StatusOr<ReplayReport> Replay(
    const Trace& trace, const ReplayOptions& options,
    absl::FunctionRef<void(double fraction)> on_progress = [](double) {});

}  // namespace stowage

#endif  // STOWAGE_TOOLS_REPLAY_H_
