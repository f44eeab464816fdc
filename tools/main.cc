// The `stowage` command.

#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/command.h"

namespace {

constexpr int kDoesNotFit = 1;
constexpr int kOtherFailure = 2;

int Report(const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << "stowage: " << status.message() << "\n";
  const stowage::ErrorKind kind = stowage::KindOf(status);
  return kind == stowage::ErrorKind::kOutOfMemory ||
                 kind == stowage::ErrorKind::kNeverFits
             ? kDoesNotFit
             : kOtherFailure;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Tools for Stowage, the storage layer of tensor runtimes.",
               "stowage");
  app.footer("Exits with 1 if memory runs out, and 2 for any other failure.");
  // With a minimum of 1, a misspelt subcommand would be reported as missing.
  app.require_subcommand(0, 1);
  const stowage::Command commands[] = {stowage::AddReplayCommand(app),
                                       stowage::AddReportCommand(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kOtherFailure;
  }
  for (const stowage::Command& command : commands) {
    if (!command.flags->parsed()) continue;
    absl::Status status = command.run();
    if (status.ok() && !std::cout.flush()) {
      status = absl::DataLossError("the output could not be written");
    }
    return Report(status);
  }
  std::cerr << app.help();
  return kOtherFailure;
}
