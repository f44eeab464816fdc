#include "stowage/benchmarks/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace stowage::bench {
namespace {

uint64_t LogUniform(std::mt19937_64& random, uint64_t smallest,
                    uint64_t largest) {
  std::uniform_real_distribution<double> exponent(std::log2(smallest),
                                                  std::log2(largest));
  return std::llround(std::exp2(exponent(random)));
}

Workload MakeWorkload(const ChurnCase& churn_case, uint32_t stream) {
  std::mt19937_64 random(stream);
  const auto allocate = [&](uint32_t slot) {
    return TraceEvent::Allocate(
        slot, stream,
        LogUniform(random, churn_case.smallest, churn_case.largest));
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

}  // namespace

std::vector<Workload> MakeWorkloads(const ChurnCase& churn_case) {
  std::vector<Workload> workloads;
  workloads.reserve(churn_case.threads);
  for (uint32_t stream = 0; stream < churn_case.threads; ++stream) {
    workloads.push_back(MakeWorkload(churn_case, stream));
  }
  return workloads;
}

SparseWorkload::SparseWorkload(const SparseCase& sparse_case) {
  constexpr uint32_t kBuffers = 100'000;
  constexpr uint64_t kSmallest = 4 << 10;
  constexpr uint64_t kLargest = 1 << 20;
  std::mt19937_64 random;
  std::uniform_int_distribution<uint64_t> uniform(kSmallest, kLargest);
  for (uint32_t slot = 0; slot < kBuffers; ++slot) {
    fill.push_back(TraceEvent::Allocate(
        slot, 0,
        sparse_case.log_uniform ? LogUniform(random, kSmallest, kLargest)
                                : uniform(random)));
  }
  survivors = fill;
  std::ranges::shuffle(survivors, random);
  for (; survivors.size() > kBuffers / 10; survivors.pop_back()) {
    frees.push_back(TraceEvent::Free(survivors.back().slot, 0));
  }
  for (const TraceEvent& survivor : survivors) live_bytes += survivor.size;
}

}  // namespace stowage::bench
