// Trains the network of problem.h on the example runtime.

#ifndef STOWAGE_EXAMPLES_TRAIN_H_
#define STOWAGE_EXAMPLES_TRAIN_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/examples/jit/backend.h"
#include "stowage/examples/problem.h"

namespace stowage::demo {

// With the reference, which adds in another order, weights agree to about 1e-6.
inline constexpr double kTolerance = 1e-4;

struct Training {
  Weights weights;
  double seconds;  // From the first step until the last one has finished.
};

// The first replayed batch captures the step, so it must not be the first
// batch.
absl::StatusOr<Training> Train(jit::Backend& backend, const Problem& problem,
                               absl::Span<const Batch> batches,
                               bool synchronize_each_step = false);

}  // namespace stowage::demo

#endif  // STOWAGE_EXAMPLES_TRAIN_H_
