// `stowage report`.

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/command.h"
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

bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code one_is_missing;
  return fs::equivalent(a, b, one_is_missing) ||
         a.lexically_normal() == b.lexically_normal();
}

absl::Status Write(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  const bool written =
      file != nullptr &&
      std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    // A full disk is not the job running out of memory.
    const absl::Status error = ErrnoError("write");
    return MakeError(ErrorKind::kSystem,
                     absl::StrCat(path, ": ", error.message()),
                     NativeCodeOf(error));
  }
  std::cout << "wrote " << path << "\n";
  return absl::OkStatus();
}

absl::StatusOr<Profile> ProfileWithProgress(const Trace& trace) {
  Progress progress("replaying");
  return ProfileOf(trace, [&](double fraction) { progress.Show(fraction); });
}

absl::Status Run(const Flags& flags) {
  const std::string output =
      flags.output.empty() ? DefaultOutput(flags.file) : flags.output;
  if (IsSameFile(output, flags.file) ||
      (!flags.snapshot.empty() && (IsSameFile(flags.snapshot, flags.file) ||
                                   IsSameFile(flags.snapshot, output)))) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        "the log, --output and --snapshot must be different files");
  }
  STOWAGE_ASSIGN_OR_RETURN(const Trace trace, ReadWithProgress(flags.file));
  STOWAGE_ASSIGN_OR_RETURN(const Profile profile, ProfileWithProgress(trace));
  STOWAGE_RETURN_IF_ERROR(Write(
      output, ReportPage(fs::path(flags.file).filename(), trace, profile)));
  if (flags.snapshot.empty()) return absl::OkStatus();
  return Write(flags.snapshot, PyTorchJson(profile.at_peak));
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
