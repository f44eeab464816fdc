// `stowage replay`.

#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/byte_size.h"
#include "stowage/tools/command.h"
#include "stowage/tools/failure.h"
#include "stowage/tools/progress.h"
#include "stowage/tools/replay.h"

namespace stowage {
namespace {

using Backend = ReplayOptions::Backend;

struct Flags {
  std::string file;
  std::optional<std::string> backend;
  std::optional<int> device;
  // Not an optional, which CLI11 leaves unset when it is given an empty value.
  std::string limit = absl::StrCat(kNoLimit);
  bool json = false;
};

absl::StatusOr<ReplayOptions> OptionsFrom(const Flags& flags) {
  ReplayOptions options;
  const absl::StatusOr<uint64_t> limit = ParseByteSize(flags.limit);
  if (!limit.ok()) return Reworded("--limit ", limit.status());
  options.limit = *limit;
  if (flags.backend == "host" && flags.device) {
    return MakeError(ErrorKind::kInvalidArgument,
                     "--device needs the cuda backend");
  }
  options.device = flags.device.value_or(0);
  const bool on_gpu =
      flags.backend ? flags.backend == "cuda"
                    : flags.device || Context::DeviceCount().value_or(0) > 0;
  options.backend = on_gpu ? Backend::kCuda : Backend::kHost;
  // A missing GPU is reported before a long log is read.
  if (on_gpu) STOWAGE_RETURN_IF_ERROR(Context::Get(options.device).status());
  return options;
}

void PrintJson(const Trace& trace, const ReplayOptions& options,
               const ReplayReport& report) {
  nlohmann::ordered_json json = {
      {"backend", options.backend == Backend::kCuda ? "cuda" : "host"},
      {"limit_bytes", nullptr},
      {"streams", trace.streams},
      {"allocations", trace.allocations},
      {"failed_allocations", trace.failed_allocations},
      {"peak_live_bytes", trace.peak_live_bytes},
      {"peak_held_bytes", report.first_pass.peak_held_bytes},
      {"remaps", report.first_pass.remaps},
      {"driver_calls", report.first_pass.driver_calls},
      {"cold_ns_per_pair", report.cold_ns_per_pair},
      {"ns_per_pair", report.ns_per_pair},
      {"warm_peak_held_bytes", report.all_passes.peak_held_bytes},
      {"warm_remaps", report.all_passes.remaps - report.first_pass.remaps},
  };
  if (options.limit != kNoLimit) json["limit_bytes"] = options.limit;
  std::cout << json.dump(2) << "\n";
}

void PrintText(const Trace& trace, const ReplayOptions& options,
               const ReplayReport& report) {
  const auto print = [](const char* name, const auto&... value) {
    std::cout << absl::StrFormat("%-13s%s\n", name, absl::StrCat(value...));
  };
  const uint64_t live = trace.peak_live_bytes;
  const uint64_t held = report.first_pass.peak_held_bytes;
  print("backend", options.backend == Backend::kCuda
                       ? absl::StrCat("cuda, device ", options.device)
                       : "host (a GPU's page sizes and policy, not its times)");
  print("allocations", trace.allocations, " on ", trace.streams,
        trace.streams == 1 ? " stream" : " streams");
  if (trace.failed_allocations > 0) {
    print(
        "left out", trace.failed_allocations,
        " that failed in the recorded job, which so asked for more than this");
  }
  print("peak live", FormatBytes(live));
  print("peak held", FormatBytes(held),
        live == 0 ? ""
                  : absl::StrFormat(" (%.3fx live)",
                                    static_cast<double>(held) / live));
  if (options.limit != kNoLimit) {
    print("limit", FormatBytes(options.limit), " (fits)");
  }
  print("remaps", report.first_pass.remaps);
  print("time a pair",
        absl::StrFormat("%.1f ns warm, %.1f ns cold", report.ns_per_pair,
                        report.cold_ns_per_pair));
}

absl::StatusOr<ReplayReport> ReplayWithProgress(const Trace& trace,
                                                const ReplayOptions& options) {
  Progress progress("replaying");
  absl::StatusOr<ReplayReport> report =
      Replay(trace, options, [&](double fraction) { progress.Show(fraction); });
  if (!IsLackOfMemory(report.status())) return report;
  const char* advice = options.backend == Backend::kCuda
                           ? "\n--backend host finds out how much it needs."
                           : kHostIsTheLimit;
  return DoesNotFit(trace, report.status(),
                    options.limit == kNoLimit ? advice : "");
}

absl::Status Run(const Flags& flags) {
  STOWAGE_ASSIGN_OR_RETURN(const ReplayOptions options, OptionsFrom(flags));
  STOWAGE_ASSIGN_OR_RETURN(const Trace trace, ReadWithProgress(flags.file));
  STOWAGE_ASSIGN_OR_RETURN(const ReplayReport report,
                           ReplayWithProgress(trace, options));
  (flags.json ? PrintJson : PrintText)(trace, options, report);
  return absl::OkStatus();
}

}  // namespace

Command AddReplayCommand(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "replay", "Replay an allocation log to see how much memory a job needs.");
  command
      ->add_option("file", flags->file,
                   "A .csv or .csv.xz log in RMM's layout, with the columns "
                   "Action, Pointer and Size.")
      ->required();
  command
      ->add_option("--backend", flags->backend,
                   "cuda where there is a GPU, else host, which follows the "
                   "same policy and touches no memory.")
      ->transform(CLI::IsMember({"cuda", "host"}, CLI::ignore_case));
  command->add_option("--device", flags->device, "The GPU to use; 0 if unset.");
  command
      ->add_option("--limit", flags->limit,
                   "Fail unless the job fits in this much, such as 12GiB or "
                   "80GB. GB is 1000^3; G and GiB are 1024^3.")
      ->type_name("SIZE");
  command->add_flag("--json", flags->json, "Print the figures as JSON.");
  return {.flags = command, .run = [flags] { return Run(*flags); }};
}

}  // namespace stowage
