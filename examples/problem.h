// What the demo trains, and the plain CPU code that its result must match.
//
//   prediction = tanh(inputs * w1 + b1) * w2 + b2
//
// fitted by gradient descent on the mean squared error.

#ifndef STOWAGE_EXAMPLES_PROBLEM_H_
#define STOWAGE_EXAMPLES_PROBLEM_H_

#include <vector>

#include "absl/types/span.h"

namespace stowage::demo {

inline constexpr int kSamples = 4096;
inline constexpr int kInputs = 16;
inline constexpr int kHidden = 64;
inline constexpr int kOutputs = 4;
inline constexpr float kLearningRate = 0.1F;

// A graph's shapes are fixed, so every replayed step has this many samples.
inline constexpr int kCapturedBatchSize = 32;

// All matrices are row-major.
struct Weights {
  std::vector<float> w1;  // kInputs x kHidden
  std::vector<float> b1;  // 1 x kHidden
  std::vector<float> w2;  // kHidden x kOutputs
  std::vector<float> b2;  // 1 x kOutputs
};

struct Problem {
  std::vector<float> inputs;   // kSamples x kInputs
  std::vector<float> targets;  // kSamples x kOutputs
  Weights initial;
};

// Consecutive samples.
struct Batch {
  int first;
  int size;
  bool replayed;  // From the captured step, in place of separate launches.
};

// Both give the same result each time.
Problem MakeProblem();
std::vector<Batch> MakeBatches(int steps, bool replay_every_fourth);

Weights TrainReference(const Problem& problem, absl::Span<const Batch> batches);

// Over all the samples.
double MeanSquaredError(const Problem& problem, const Weights& weights);

// Infinite if either holds a NaN.
double LargestDifference(const Weights& a, const Weights& b);

}  // namespace stowage::demo

#endif  // STOWAGE_EXAMPLES_PROBLEM_H_
