// Runs one measurement of reshaping.h for reshaping.py, and prints it as JSON.

#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "stowage/benchmarks/reshaping.h"
#include "stowage/runtime/error.h"

namespace stowage::bench {
namespace {

using Measurement =
    std::function<absl::StatusOr<Figures>(Gpu&, uint64_t bytes)>;

std::map<std::string, Measurement> Measurements() {
  std::map<std::string, Measurement> all = {
      {"grow", MeasureGrow},
      {"allocate_and_copy", MeasureAllocateAndCopy},
      {"sleep", MeasureSleep},
      {"share", [](Gpu& gpu, uint64_t /*bytes*/) { return MeasureShare(gpu); }},
      {"check",
       [](Gpu& gpu, uint64_t /*bytes*/) { return MeasureCheck(gpu); }}};
  for (const SparseCase& sparse_case : kSparseCases) {
    all[absl::StrCat("compact/", sparse_case.name)] = [&](Gpu& gpu,
                                                          uint64_t /*bytes*/) {
      return MeasureCompact(gpu, SparseWorkload(sparse_case));
    };
  }
  return all;
}

absl::Status Run(const Measurement& measure, uint64_t bytes) {
  STOWAGE_ASSIGN_OR_RETURN(const auto gpu, Gpu::Open());
  // The process before this one may have had most of the card.
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t free, gpu->FreeBytes());
  STOWAGE_RETURN_IF_ERROR(gpu->Settle(free / 2));
  STOWAGE_ASSIGN_OR_RETURN(const Figures figures, measure(*gpu, bytes));
  std::cout << nlohmann::json(figures) << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace stowage::bench

int main(int argc, char** argv) {
  const auto measurements = stowage::bench::Measurements();
  std::string name;
  uint64_t gib = 16;
  CLI::App app(
      "Measures one way to reshape memory. reshaping.py runs this for each.");
  app.add_option("case", name)->required()->check(CLI::IsMember(measurements));
  app.add_option("--gib", gib, "how much grows or sleeps")
      ->check(CLI::Range(1, 1024));
  CLI11_PARSE(app, argc, argv);
  const absl::Status status =
      stowage::bench::Run(measurements.at(name), gib << 30);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
