// `./dev demo`: trains a small network on the example JIT runtime, and checks
// the result against plain CPU code.

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/examples/jit/cuda_backend.h"
#include "stowage/examples/jit/host_backend.h"
#include "stowage/examples/problem.h"
#include "stowage/examples/train.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"

namespace stowage::demo {
namespace {

using Backing = CudaDevice::Backing;

struct Options {
  std::string backend = "auto";
  std::string backing = "auto";
  int steps = 1000;
};

const std::map<std::string, Backing>& Backings() {
  static const auto* const kBackings =
      new std::map<std::string, Backing>{{"auto", Backing::kAuto},
                                         {"virtual", Backing::kVirtualMemory},
                                         {"driver", Backing::kDriverPool}};
  return *kBackings;
}

absl::StatusOr<std::unique_ptr<jit::Backend>> ChooseBackend(
    const Options& options) {
  if (options.backend == "host") return jit::CreateHostBackend();
  const absl::Status gpu = Context::DeviceCount().status();
  if (options.backend == "auto" && !gpu.ok()) {
    absl::PrintF("No GPU: %s\n", gpu.message());
    return jit::CreateHostBackend();
  }
  return jit::CreateCudaBackend(Backings().at(options.backing));
}

absl::Status CheckResult(const Weights& result, const Weights& reference) {
  const double difference = LargestDifference(result, reference);
  if (difference <= kTolerance) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat(
      "a weight differs from the CPU reference by %.1e; %.0e is allowed",
      difference, kTolerance));
}

// Compiles every kernel, so that later runs time only the steps.
absl::Status WarmUp(jit::Backend& backend, const Problem& problem) {
  return Train(backend, problem, MakeBatches(4, /*replay_every_fourth=*/true))
      .status();
}

absl::Status TrainAndReport(const Options& options) {
  STOWAGE_ASSIGN_OR_RETURN(const auto backend, ChooseBackend(options));
  absl::PrintF("Running on %s.\n", backend->Describe());
  const Problem problem = MakeProblem();
  const std::vector<Batch> batches =
      MakeBatches(options.steps, /*replay_every_fourth=*/true);
  STOWAGE_RETURN_IF_ERROR(WarmUp(*backend, problem));
  STOWAGE_ASSIGN_OR_RETURN(const Training training,
                           Train(*backend, problem, batches));

  const Weights reference = TrainReference(problem, batches);
  const Statistics memory = backend->pool().statistics();
  absl::PrintF(
      "steps      %d on batches of varying size; %d replay a captured step\n",
      options.steps, std::ranges::count(batches, true, &Batch::replayed));
  absl::PrintF("loss       %.4f, down from %.4f\n",
               MeanSquaredError(problem, training.weights),
               MeanSquaredError(problem, problem.initial));
  absl::PrintF("time       %.3f s, %.0f steps per second\n", training.seconds,
               options.steps / training.seconds);
  absl::PrintF(
      "memory     %s live at the peak, %s held, %d allocations, %d driver "
      "calls\n",
      FormatBytes(memory.peak_live_bytes), FormatBytes(memory.peak_held_bytes),
      memory.allocations, memory.driver_calls);
  STOWAGE_RETURN_IF_ERROR(CheckResult(training.weights, reference));
  absl::PrintF("reference  matched: no weight is off by more than %.1e\n",
               LargestDifference(training.weights, reference));
  return absl::OkStatus();
}

// The two take turns, so that a drifting clock rate favours neither. No step is
// replayed, since a replay allocates nothing.
absl::Status CompareWithBaseline(int steps) {
  constexpr int kRounds = 7;
  const Problem problem = MakeProblem();
  const std::vector<Batch> batches =
      MakeBatches(steps, /*replay_every_fourth=*/false);
  const Weights reference = TrainReference(problem, batches);
  std::array<std::unique_ptr<jit::Backend>, 2> backends;
  STOWAGE_ASSIGN_OR_RETURN(backends[0],
                           jit::CreateCudaBackend(Backing::kVirtualMemory));
  STOWAGE_ASSIGN_OR_RETURN(backends[1],
                           jit::CreateCudaBackend(Backing::kDriverPool));
  for (const auto& backend : backends) {
    STOWAGE_RETURN_IF_ERROR(WarmUp(*backend, problem));
  }

  absl::PrintF("Steps per second: median (range) of %d runs of %d steps\n",
               kRounds, steps);
  for (const bool synchronize : {false, true}) {
    std::array<std::array<double, kRounds>, 2> rates;
    for (int round = 0; round < kRounds; ++round) {
      for (const int side : {0, 1}) {
        STOWAGE_ASSIGN_OR_RETURN(
            const Training training,
            Train(*backends[side], problem, batches, synchronize));
        STOWAGE_RETURN_IF_ERROR(CheckResult(training.weights, reference));
        rates[side][round] = steps / training.seconds;
      }
    }
    for (const int side : {0, 1}) {
      std::ranges::sort(rates[side]);
      absl::PrintF("%-14s  %6.0f (%.0f to %.0f)  %s\n",
                   synchronize ? "sync each step" : "no sync",
                   rates[side][kRounds / 2], rates[side].front(),
                   rates[side].back(), backends[side]->Describe());
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace stowage::demo

int main(int argc, char** argv) {
  namespace demo = stowage::demo;
  demo::Options options;
  bool compare = false;
  CLI::App app("Trains a small network on a JIT runtime that embeds Stowage.");
  app.option_defaults()->always_capture_default();
  auto* const backend =
      app.add_option("--backend", options.backend, "Where to run")
          ->check(CLI::IsMember({"auto", "cuda", "host"}));
  auto* const backing =
      app.add_option(
             "--backing", options.backing,
             "On a GPU: Stowage's pool on virtual memory, or the driver's")
          ->check(CLI::IsMember(demo::Backings()));
  app.add_option("--steps", options.steps, "Training steps")
      ->check(CLI::Range(1, 20000));
  app.add_flag("--compare", compare,
               "Time both backings, with and without a stream sync each step")
      ->excludes(backend, backing);
  CLI11_PARSE(app, argc, argv);

  const absl::Status status = compare ? demo::CompareWithBaseline(options.steps)
                                      : demo::TrainAndReport(options);
  if (!status.ok()) std::cerr << "demo: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
