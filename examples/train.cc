#include "stowage/examples/train.h"

#include <chrono>
#include <vector>

#include "absl/status/status.h"
#include "stowage/examples/jit/evaluate.h"
#include "stowage/examples/jit/tensor.h"
#include "stowage/runtime/error.h"

namespace stowage::demo {
namespace {

using jit::Backend;
using jit::Tensor;

struct Network {
  Tensor w1, b1, w2, b2;
};

struct Samples {
  Tensor inputs, targets;
};

absl::StatusOr<Network> UploadNetwork(Backend& backend,
                                      const Weights& weights) {
  STOWAGE_ASSIGN_OR_RETURN(Tensor w1, Upload(backend, weights.w1, kHidden));
  STOWAGE_ASSIGN_OR_RETURN(Tensor b1, Upload(backend, weights.b1, kHidden));
  STOWAGE_ASSIGN_OR_RETURN(Tensor w2, Upload(backend, weights.w2, kOutputs));
  STOWAGE_ASSIGN_OR_RETURN(Tensor b2, Upload(backend, weights.b2, kOutputs));
  return Network{w1, b1, w2, b2};
}

absl::StatusOr<Weights> DownloadNetwork(Backend& backend, const Network& net) {
  Weights weights;
  STOWAGE_ASSIGN_OR_RETURN(weights.w1, Download(backend, net.w1));
  STOWAGE_ASSIGN_OR_RETURN(weights.b1, Download(backend, net.b1));
  STOWAGE_ASSIGN_OR_RETURN(weights.w2, Download(backend, net.w2));
  STOWAGE_ASSIGN_OR_RETURN(weights.b2, Download(backend, net.b2));
  return weights;
}

// The first `count` samples.
absl::StatusOr<Samples> UploadSamples(Backend& backend, const Problem& problem,
                                      int count) {
  STOWAGE_ASSIGN_OR_RETURN(
      Tensor inputs,
      Upload(backend, absl::MakeSpan(problem.inputs).first(count * kInputs),
             kInputs));
  STOWAGE_ASSIGN_OR_RETURN(
      Tensor targets,
      Upload(backend, absl::MakeSpan(problem.targets).first(count * kOutputs),
             kOutputs));
  return Samples{inputs, targets};
}

// One step of gradient descent: 14 kernels and 10 temporary buffers.
absl::Status Step(Backend& backend, const Network& net, const Samples& batch) {
  const Tensor hidden = Tanh(MatMul(batch.inputs, net.w1) + net.b1);
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, hidden));

  const float scale = 2.0F / (batch.inputs.rows() * kOutputs);
  const Tensor d_prediction =
      (MatMul(hidden, net.w2) + net.b2 - batch.targets) * scale;
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, d_prediction));

  const Tensor d_hidden =
      MatMul(d_prediction, Transpose(net.w2)) * (1 - hidden * hidden);
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, d_hidden));

  const auto descend = [&](const Tensor& weight, const Tensor& gradient) {
    return Assign(backend, weight, weight - kLearningRate * gradient);
  };
  STOWAGE_RETURN_IF_ERROR(
      descend(net.w2, MatMul(Transpose(hidden), d_prediction)));
  STOWAGE_RETURN_IF_ERROR(descend(net.b2, SumRows(d_prediction)));
  STOWAGE_RETURN_IF_ERROR(
      descend(net.w1, MatMul(Transpose(batch.inputs), d_hidden)));
  return descend(net.b1, SumRows(d_hidden));
}

}  // namespace

absl::StatusOr<Training> Train(Backend& backend, const Problem& problem,
                               absl::Span<const Batch> batches,
                               bool synchronize_each_step) {
  STOWAGE_ASSIGN_OR_RETURN(const Network net,
                           UploadNetwork(backend, problem.initial));
  STOWAGE_ASSIGN_OR_RETURN(const Samples all,
                           UploadSamples(backend, problem, kSamples));
  // A graph reads fixed addresses, so a replayed batch is first copied here.
  STOWAGE_ASSIGN_OR_RETURN(const Samples fixed,
                           UploadSamples(backend, problem, kCapturedBatchSize));
  Backend::Work replay;

  const auto start = std::chrono::steady_clock::now();
  for (const Batch& batch : batches) {
    const Samples samples = {Rows(all.inputs, batch.first, batch.size),
                             Rows(all.targets, batch.first, batch.size)};
    if (batch.replayed) {
      if (!replay) {
        STOWAGE_ASSIGN_OR_RETURN(
            replay, backend.Capture([&] { return Step(backend, net, fixed); }));
      }
      STOWAGE_RETURN_IF_ERROR(Assign(backend, fixed.inputs, samples.inputs));
      STOWAGE_RETURN_IF_ERROR(Assign(backend, fixed.targets, samples.targets));
      STOWAGE_RETURN_IF_ERROR(replay());
    } else {
      STOWAGE_RETURN_IF_ERROR(Step(backend, net, samples));
    }
    if (synchronize_each_step) STOWAGE_RETURN_IF_ERROR(backend.Synchronize());
  }
  STOWAGE_RETURN_IF_ERROR(backend.Synchronize());
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;

  STOWAGE_ASSIGN_OR_RETURN(const Weights weights,
                           DownloadNetwork(backend, net));
  return Training{weights, elapsed.count()};
}

}  // namespace stowage::demo
