// What `stowage report` shows: one pass of a trace over a simulated pool.

#ifndef STOWAGE_TOOLS_PROFILE_H_
#define STOWAGE_TOOLS_PROFILE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tools/trace.h"

namespace stowage {

// Time is counted in requests: the log's allocations and frees, from 1.
struct Profile {
  static constexpr size_t kMostIntervals = 1000;
  static constexpr size_t kMostLargest = 20;

  // A stretch of requests, with the figures after each of them.
  struct Interval {
    uint64_t last_request = 0;
    uint64_t least_live = 0;
    uint64_t most_live = 0;
    uint64_t held = 0;
  };

  struct Lifetime {
    uint64_t size = 0;
    uint32_t stream = 0;
    std::string label;
    uint64_t allocated = 0;
    // Absent if the job never frees it.
    std::optional<uint64_t> freed;
  };

  std::vector<Interval> timeline;
  // The request that first brings the live bytes to their peak.
  uint64_t peak_request = 0;
  // Their buffers have the log's labels, and the trace's stream numbers.
  Snapshot at_peak;
  Snapshot at_end;
  // Largest first; of equal ones, the earliest.
  std::vector<Lifetime> largest;
};

// Takes linear time and needs no GPU. Fails as Replay does.
absl::StatusOr<Profile> ProfileOf(
    const Trace& trace,
    absl::FunctionRef<void(double fraction)> on_progress = [](double) {});

}  // namespace stowage

#endif  // STOWAGE_TOOLS_PROFILE_H_
