#include "stowage/benchmarks/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace stowage::bench {

Workload MakeWorkload(const ChurnCase& churn_case, uint32_t stream) {
  std::mt19937_64 random(stream);
  std::uniform_real_distribution<double> log_size(
      std::log2(churn_case.smallest), std::log2(churn_case.largest));
  const auto allocate = [&](uint32_t slot) {
    return TraceEvent::Allocate(slot, stream,
                                std::llround(std::exp2(log_size(random))));
  };

  Workload workload;
  for (uint32_t slot = 0; slot < churn_case.live; ++slot) {
    workload.fill.push_back(allocate(slot));
    workload.drain.push_back(TraceEvent::Free(slot, stream));
  }
  // Long enough to reach most slots, and for no cache or branch predictor to
  // learn the sequence.
  const uint64_t pairs = churn_case.live == 1
                             ? 1024
                             : std::max(uint32_t{1} << 19, 2 * churn_case.live);
  workload.churn.reserve(2 * pairs);
  for (uint64_t pair = 0; pair < pairs; ++pair) {
    const uint32_t slot = random() % churn_case.live;
    workload.churn.push_back(TraceEvent::Free(slot, stream));
    workload.churn.push_back(allocate(slot));
  }
  return workload;
}

}  // namespace stowage::bench
