// `stowage report`.

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/command.h"
#include "stowage/tools/failure.h"
#include "stowage/tools/output_file.h"
#include "stowage/tools/profile.h"
#include "stowage/tools/progress.h"
#include "stowage/tools/report_page.h"

namespace stowage {
namespace {

namespace fs = std::filesystem;

struct Flags {
  std::string file;
  std::string output;
  std::string snapshot;
};

// job.html, in the current folder, for some/where/job.csv.xz.
std::string DefaultOutput(const fs::path& log) {
  fs::path name = log.filename();
  if (absl::EndsWithIgnoreCase(name.string(), ".xz")) name = name.stem();
  return name.replace_extension(".html");
}

absl::StatusOr<Profile> ProfileWithProgress(const Trace& trace) {
  Progress progress("replaying");
  absl::StatusOr<Profile> profile =
      ProfileOf(trace, [&](double fraction) { progress.Show(fraction); });
  if (!IsLackOfMemory(profile.status())) return profile;
  return DoesNotFit(trace, profile.status(), kHostIsTheLimit);
}

absl::Status Run(const Flags& flags) {
  const std::string page =
      flags.output.empty() ? DefaultOutput(flags.file) : flags.output;
  std::vector<std::string> outputs = {page};
  if (!flags.snapshot.empty()) outputs.push_back(flags.snapshot);
  for (const std::string& output : outputs) {
    if (IsSameFile(output, flags.file) ||
        (&output != &outputs.front() && IsSameFile(output, page))) {
      return MakeError(
          ErrorKind::kInvalidArgument,
          "the log, --output and --snapshot must be different files");
    }
    STOWAGE_RETURN_IF_ERROR(CheckOutput(output));
  }
  // A message must not end up in an output.
  const bool quiet = std::ranges::any_of(outputs, [](const auto& output) {
    return IsSameFile(output, "/dev/stdout");
  });
  const auto write = [&](const std::string& path, const std::string& text) {
    absl::Status status = WriteOutput(path, text);
    if (status.ok() && !quiet) std::cout << "wrote " << path << "\n";
    return status;
  };

  STOWAGE_ASSIGN_OR_RETURN(const Trace trace, ReadWithProgress(flags.file));
  STOWAGE_ASSIGN_OR_RETURN(const Profile profile, ProfileWithProgress(trace));
  STOWAGE_RETURN_IF_ERROR(
      write(page, ReportPage(fs::path(flags.file).filename(), trace, profile)));
  if (flags.snapshot.empty()) return absl::OkStatus();
  return write(flags.snapshot, PyTorchJson(profile.at_peak));
}

}  // namespace

Command AddReportCommand(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(
      "report", "Write an HTML page that shows where a job's memory goes.");
  command->add_option("file", flags->file, "A log, as for `stowage replay`.")
      ->required();
  command
      ->add_option("-o,--output", flags->output,
                   "The page; by default the log's name with .html, in the "
                   "current folder.")
      ->type_name("FILE");
  command
      ->add_option("--snapshot", flags->snapshot,
                   "Also write the pool at its peak, as JSON for PyTorch's "
                   "memory viewer.")
      ->type_name("FILE");
  return {.flags = command, .run = [flags] { return Run(*flags); }};
}

}  // namespace stowage
