#include "stowage/cuda_backend/lanes.h"

#include <sched.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <vector>

namespace stowage {

size_t LanesFor(uint64_t bytes) {
  // A thread takes about as long to start as a tenth of this takes to copy.
  constexpr uint64_t kBytesPerLane = uint64_t{4} << 20;
  // Enough to fill a PCIe link.
  constexpr uint64_t kMostLanes = 8;
  cpu_set_t allowed;
  if (bytes < 2 * kBytesPerLane ||
      sched_getaffinity(0, sizeof(allowed), &allowed) < 0) {
    return 1;
  }
  return std::min({bytes / kBytesPerLane, kMostLanes,
                   static_cast<uint64_t>(CPU_COUNT(&allowed))});
}

void RunLanes(size_t count, absl::FunctionRef<void(size_t lane)> run) {
  std::vector<std::jthread> threads;
  for (size_t lane = 1; lane < count; ++lane) {
    try {
      threads.emplace_back(run, lane);
    } catch (const std::system_error&) {
      run(lane);
    }
  }
  run(0);
}

}  // namespace stowage
