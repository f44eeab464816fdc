// Measurements of what only handles and virtual memory allow. Each has a pool
// of its own, needs a GPU that nothing else is using, and fails if a byte is
// wrong. Memory is as cuMemGetInfo shows it. reshaping.py explains the figures.

#ifndef STOWAGE_BENCHMARKS_RESHAPING_H_
#define STOWAGE_BENCHMARKS_RESHAPING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/benchmarks/measure.h"
#include "stowage/benchmarks/workload.h"

namespace stowage::bench {

// Buffers grow by this much, and a sleeping group's have this size.
inline constexpr uint64_t kStepBytes = 64 << 20;

absl::StatusOr<Figures> MeasureCompact(Gpu& gpu,
                                       const SparseWorkload& workload);

// `bytes` is a multiple of kStepBytes.
absl::StatusOr<Figures> MeasureGrow(Gpu& gpu, uint64_t bytes);
absl::StatusOr<Figures> MeasureAllocateAndCopy(Gpu& gpu, uint64_t bytes);
absl::StatusOr<Figures> MeasureSleep(Gpu& gpu, uint64_t bytes);

// A buffer of kStepBytes, which this process both exports and imports.
absl::StatusOr<Figures> MeasureShare(Gpu& gpu);

// Puts every pool that the process makes from now on into the checked mode.
absl::StatusOr<Figures> MeasureCheck(Gpu& gpu);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_RESHAPING_H_
