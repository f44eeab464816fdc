#include "stowage/examples/problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <random>
#include <vector>

#include "absl/types/span.h"

namespace stowage::demo {
namespace {

std::vector<float> Uniform(int count, float bound, std::mt19937& random) {
  std::uniform_real_distribution<float> distribution(-bound, bound);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

Weights RandomWeights(float bound, std::mt19937& random) {
  return {.w1 = Uniform(kInputs * kHidden, bound, random),
          .b1 = Uniform(kHidden, bound, random),
          .w2 = Uniform(kHidden * kOutputs, bound, random),
          .b2 = Uniform(kOutputs, bound, random)};
}

struct Activations {
  std::array<double, kHidden> hidden;
  std::array<double, kOutputs> prediction;
};

Activations Forward(const Weights& weights, const float* input) {
  Activations result;
  for (int h = 0; h < kHidden; ++h) {
    double sum = weights.b1[h];
    for (int i = 0; i < kInputs; ++i) {
      sum += input[i] * weights.w1[i * kHidden + h];
    }
    result.hidden[h] = std::tanh(sum);
  }
  for (int o = 0; o < kOutputs; ++o) {
    double sum = weights.b2[o];
    for (int h = 0; h < kHidden; ++h) {
      sum += result.hidden[h] * weights.w2[h * kOutputs + o];
    }
    result.prediction[o] = sum;
  }
  return result;
}

// Moves `next` down one sample's gradient at `weights`, by `rate`.
void Descend(const Weights& weights, const float* input, const float* target,
             double rate, Weights& next) {
  const auto [hidden, prediction] = Forward(weights, input);
  std::array<double, kOutputs> d_prediction;
  for (int o = 0; o < kOutputs; ++o) {
    d_prediction[o] = 2 * (prediction[o] - target[o]) / kOutputs;
    next.b2[o] -= rate * d_prediction[o];
  }
  for (int h = 0; h < kHidden; ++h) {
    double d_hidden = 0;
    for (int o = 0; o < kOutputs; ++o) {
      d_hidden += d_prediction[o] * weights.w2[h * kOutputs + o];
      next.w2[h * kOutputs + o] -= rate * hidden[h] * d_prediction[o];
    }
    d_hidden *= 1 - hidden[h] * hidden[h];
    next.b1[h] -= rate * d_hidden;
    for (int i = 0; i < kInputs; ++i) {
      next.w1[i * kHidden + h] -= rate * input[i] * d_hidden;
    }
  }
}

}  // namespace

Problem MakeProblem() {
  std::mt19937 random(1);
  Problem problem = {.inputs = Uniform(kSamples * kInputs, 1, random),
                     .initial = RandomWeights(0.2F, random)};
  // The targets come from another network of the same shape.
  const Weights teacher = RandomWeights(0.4F, random);
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto target =
        Forward(teacher, &problem.inputs[sample * kInputs]).prediction;
    problem.targets.insert(problem.targets.end(), target.begin(), target.end());
  }
  return problem;
}

std::vector<Batch> MakeBatches(int steps, bool replay_every_fourth) {
  std::mt19937 random(2);
  using Range = std::uniform_int_distribution<int>;
  std::vector<Batch> batches;
  for (int step = 0; step < steps; ++step) {
    const bool replayed = replay_every_fourth && step % 4 == 3;
    const int size = replayed ? kCapturedBatchSize : Range(8, 64)(random);
    batches.push_back({Range(0, kSamples - size)(random), size, replayed});
  }
  return batches;
}

Weights TrainReference(const Problem& problem,
                       absl::Span<const Batch> batches) {
  Weights weights = problem.initial;
  for (const Batch& batch : batches) {
    const Weights before = weights;
    for (int i = batch.first; i < batch.first + batch.size; ++i) {
      Descend(before, &problem.inputs[i * kInputs],
              &problem.targets[i * kOutputs], kLearningRate / batch.size,
              weights);
    }
  }
  return weights;
}

double MeanSquaredError(const Problem& problem, const Weights& weights) {
  double sum = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto prediction =
        Forward(weights, &problem.inputs[sample * kInputs]).prediction;
    for (int o = 0; o < kOutputs; ++o) {
      sum +=
          std::pow(prediction[o] - problem.targets[sample * kOutputs + o], 2);
    }
  }
  return sum / (kSamples * kOutputs);
}

double LargestDifference(const Weights& a, const Weights& b) {
  double largest = 0;
  for (auto matrix : {&Weights::w1, &Weights::b1, &Weights::w2, &Weights::b2}) {
    for (size_t i = 0; i < (a.*matrix).size(); ++i) {
      const double difference = std::abs((a.*matrix)[i] - (b.*matrix)[i]);
      if (std::isnan(difference))
        return std::numeric_limits<double>::infinity();
      largest = std::max(largest, difference);
    }
  }
  return largest;
}

}  // namespace stowage::demo
