// Measures one allocator on the GPU for compare.py. It prints a line of JSON
// when it is ready, and one for each case that a line of its input names.
// Between cases it holds no memory of the allocator's, so that workers can take
// turns.

#include <unistd.h>

#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "stowage/benchmarks/allocator.h"
#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::bench {
namespace {

// The process dies if a case hangs, and compare.py goes on with the next.
constexpr unsigned kCaseSeconds = 20;
// When to give up on fitting one trace.
constexpr double kFitsSeconds = 8;

struct Flags {
  std::string allocator;
  std::vector<std::string> cases;
  std::string library;
  std::string traces;
  bool describe = false;
};

absl::StatusOr<Allocator> Choose(Gpu& gpu, const Flags& flags) {
  if (flags.allocator == "stowage") return HandleAllocator(gpu);
  if (flags.allocator == "stowage_c") {
    return PointerAllocator(gpu, flags.library);
  }
  if (flags.allocator == "baseline") return BaselineAllocator(gpu);
  if (flags.allocator == "driver") return DriverPoolAllocator(gpu);
  return PlugInAllocator(gpu, flags.library, flags.allocator);
}

// Keeps what a library does once in a process out of the first case.
absl::Status WarmUp(const Allocator& allocator) {
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, 1, 0));
  return pool->NewPlayer(1)->Play(
      {TraceEvent::Allocate(0, 0, 1024), TraceEvent::Free(0, 0)});
}

// Reads the traces and makes the workloads ahead of the measurements.
class Cases {
 public:
  using Measurement = std::function<absl::StatusOr<Figures>()>;

  Cases(const Flags& flags, const Allocator& allocator)
      : flags_(flags), allocator_(allocator) {}

  void Prepare(const std::string& name) {
    if (!prepared_.contains(name)) prepared_.emplace(name, Make(name));
  }

  absl::StatusOr<Figures> Measure(const std::string& name) {
    if (!absl::StartsWith(name, "fits/")) ballast_.reset();
    Prepare(name);
    const absl::StatusOr<Measurement>& measurement = prepared_.at(name);
    STOWAGE_RETURN_IF_ERROR(measurement.status());
    return (*measurement)();
  }

 private:
  absl::StatusOr<Measurement> Make(const std::string& name) {
    const auto [kind, subject] = std::pair<std::string, std::string>(
        absl::StrSplit(name, absl::MaxSplits('/', 1)));
    for (const ChurnCase& churn_case : kChurnCases) {
      if (name != churn_case.name) continue;
      return [this, workloads = MakeWorkloads(churn_case)] {
        return MeasureChurn(allocator_, workloads);
      };
    }
    for (const SparseCase& sparse_case : kSparseCases) {
      if (kind != "trimmed" || subject != sparse_case.name) continue;
      return [this, workload = SparseWorkload(sparse_case)] {
        return MeasureTrimmed(allocator_, workload);
      };
    }
    if (name == "get") {
      return [this] { return MeasureCall(allocator_, HandleCall::kGet); };
    }
    if (name == "bandwidth")
      return [this] { return MeasureBandwidth(allocator_); };
    if (kind != "replay" && kind != "held" && kind != "fits") {
      return MakeError(ErrorKind::kInvalidArgument, "there is no such case");
    }

    if (!traces_.contains(subject)) {
      STOWAGE_ASSIGN_OR_RETURN(
          Trace trace, ReadTrace(flags_.traces + "/" + subject + ".csv.xz"));
      traces_.emplace(subject, std::move(trace));
    }
    const Trace& trace = traces_.at(subject);
    if (kind == "replay")
      return [&] { return MeasureReplay(allocator_, trace); };
    if (kind == "held") return [&] { return MeasureHeld(allocator_, trace); };
    return [&] {
      if (!ballast_) ballast_.emplace(*allocator_.gpu);
      return MeasureFits(allocator_, trace, *ballast_, kFitsSeconds);
    };
  }

  const Flags& flags_;
  const Allocator& allocator_;
  std::map<std::string, Trace> traces_;
  std::map<std::string, absl::StatusOr<Measurement>> prepared_;
  // Kept from one trace to the next, because most of the card is slow to take.
  std::optional<Ballast> ballast_;
};

// Makes no context, which would take most of a second.
absl::Status Describe() {
  STOWAGE_ASSIGN_OR_RETURN(const Driver* driver, LoadDriver());
  char name[256] = {};
  int version = 0;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(*driver, DeviceGetName, name, sizeof(name) - 1, 0));
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(*driver, DriverGetVersion, &version));
  const std::string cuda =
      absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10);
  std::cout << nlohmann::json{{"GPU", name}, {"driver", cuda}} << "\n";
  return absl::OkStatus();
}

void Answer(const nlohmann::json& line) {
  alarm(0);
  std::cout << line << "\n" << std::flush;
}

absl::Status Run(const Flags& flags) {
  if (flags.describe) return Describe();
  alarm(kCaseSeconds);
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Gpu> gpu, Gpu::Open());
  STOWAGE_ASSIGN_OR_RETURN(const Allocator allocator, Choose(*gpu, flags));
  STOWAGE_RETURN_IF_ERROR(WarmUp(allocator));
  Cases cases(flags, allocator);
  for (const std::string& name : flags.cases) cases.Prepare(name);
  Answer({{"ready", true}});
  for (std::string name; std::getline(std::cin, name);) {
    alarm(kCaseSeconds);
    const Stopwatch watch;
    const absl::StatusOr<Figures> figures = cases.Measure(name);
    nlohmann::json line;
    if (figures.ok()) {
      line["figures"] = *figures;
      line["figures"]["wall_seconds"] = watch.seconds();
    } else {
      line["error"] = std::string(figures.status().message());
    }
    Answer(line);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace stowage::bench

int main(int argc, char** argv) {
  stowage::bench::Flags flags;
  CLI::App app("Measures one allocator. compare.py runs this for each.");
  app.add_option("allocator", flags.allocator,
                 "stowage, stowage_c, baseline, driver, or a plug-in's peer");
  app.add_option("cases", flags.cases,
                 "to prepare, such as churn_1k, get, bandwidth, replay/TRACE, "
                 "held/TRACE, fits/TRACE and trimmed/uniform");
  app.add_option("--library", flags.library, "libstowage.so, or the plug-in");
  app.add_option("--traces", flags.traces, "the folder of TRACE.csv.xz")
      ->default_val("benchmarks/traces");
  app.add_flag("--describe", flags.describe, "only name the GPU and driver");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = stowage::bench::Run(flags);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
