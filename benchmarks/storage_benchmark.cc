// `./dev bench`: Stowage on host pages and on the GPU, beside the baseline.
//
// Each case makes its own samples (measure.h), the same as in compare.py, and
// reports their result as one iteration. So Time is for one call or one pair,
// while CPU covers the whole case.

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "benchmark/benchmark.h"
#include "stowage/benchmarks/allocator.h"
#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::bench {
namespace {

using Measurement = std::function<absl::StatusOr<Figures>(const Allocator&)>;
using Path = std::filesystem::path;

constexpr char kTraceSuffix[] = ".csv.xz";

class Suite {
 public:
  bool failed() const { return failed_; }

  // Registers the case once for each allocator.
  void Add(const std::string& name, const Measurement& measure) {
    Register(name + "/system", SystemAllocator(), measure);
    Register(name + "/cuda", OnGpu(HandleAllocator), measure);
    Register(name + "/baseline", OnGpu(BaselineAllocator), measure);
  }

  // A case without an allocator is reported as skipped.
  void Register(const std::string& name,
                const absl::StatusOr<Allocator>& allocator,
                const Measurement& measure) {
    const auto run = [this, allocator, measure](benchmark::State& state) {
      if (!allocator.ok()) {
        return state.SkipWithMessage(std::string(allocator.status().message()));
      }
      for (auto _ : state) Report(measure(*allocator), state);
    };
    benchmark::RegisterBenchmark(name, run)->UseManualTime()->Iterations(1);
  }

 private:
  absl::StatusOr<Allocator> OnGpu(Allocator (*make)(Gpu&)) {
    STOWAGE_RETURN_IF_ERROR(gpu_.status());
    return make(**gpu_);
  }

  void Report(const absl::StatusOr<Figures>& figures, benchmark::State& state) {
    if (!figures.ok()) {
      failed_ = true;
      return state.SkipWithError(std::string(figures.status().message()));
    }
    state.SetIterationTime(figures->at("ns") / 1e9);
    for (const char* name : {"cold_ns", "pool_held", "warm_remaps"}) {
      if (figures->contains(name)) state.counters[name] = figures->at(name);
    }
  }

  const absl::StatusOr<std::unique_ptr<Gpu>> gpu_ = Gpu::Open();
  bool failed_ = false;
};

std::vector<Path> TracesIn(const Path& folder) {
  std::vector<Path> paths;
  std::error_code unreadable;
  for (const Path& path :
       std::filesystem::directory_iterator(folder, unreadable)) {
    if (absl::EndsWith(path.string(), kTraceSuffix)) paths.push_back(path);
  }
  std::ranges::sort(paths);
  return paths;
}

void AddCases(Suite& suite, const std::vector<Path>& traces) {
  const std::pair<const char*, HandleCall> calls[] = {
      {"alloc", HandleCall::kAlloc},
      {"get", HandleCall::kGet},
      {"dealloc", HandleCall::kDealloc},
      {"flush", HandleCall::kFlush}};
  for (const auto& [name, call] : calls) {
    suite.Add(name, [call = call](const Allocator& allocator) {
      return MeasureCall(allocator, call);
    });
  }
  for (const ChurnCase& churn_case : kChurnCases) {
    const auto measure = [&churn_case](const Allocator& allocator) {
      return MeasureChurn(allocator, MakeWorkloads(churn_case));
    };
    suite.Add(churn_case.name, measure);
    suite.Register(absl::StrCat(churn_case.name, "/overhead"), IdleAllocator(),
                   measure);
  }
  for (const Path& path : traces) {
    suite.Add("replay/" + path.stem().stem().string(),
              [path](const Allocator& allocator) -> absl::StatusOr<Figures> {
                STOWAGE_ASSIGN_OR_RETURN(const Trace trace, ReadTrace(path));
                return MeasureReplay(allocator, trace);
              });
  }
}

}  // namespace
}  // namespace stowage::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, [] {
    benchmark::PrintDefaultHelp();
    std::cout << "          [--traces=<folder of .csv.xz files>]\n";
  });
  std::string folder = "benchmarks/traces";
  for (int i = 1; i < argc; ++i) {
    absl::string_view argument = argv[i];
    if (!absl::ConsumePrefix(&argument, "--traces=")) {
      std::cerr << "unknown argument " << argument << "; see --help\n";
      return 2;
    }
    folder = std::string(argument);
  }
  const auto traces = stowage::bench::TracesIn(folder);
  if (traces.empty()) {
    std::cerr << folder << " has no .csv.xz file; give --traces=FOLDER\n";
    return 2;
  }
  stowage::bench::Suite suite;
  stowage::bench::AddCases(suite, traces);
  benchmark::AddCustomContext(
      "columns", "Time is for one call or pair; CPU is for the whole case");
  const size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return suite.failed() || matched == 0 ? 1 : 0;
}
