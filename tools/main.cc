// The `stowage` command.

#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "stowage/tools/command.h"
#include "stowage/tools/failure.h"

namespace {

constexpr int kDoesNotFit = 1;
constexpr int kOtherFailure = 2;

int Report(const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << "stowage: " << status.message() << "\n";
  return stowage::IsLackOfMemory(status) ? kDoesNotFit : kOtherFailure;
}

// The Python package's wrapper takes `run` before this program sees it.
stowage::Command AddRunCommand(CLI::App& app) {
  CLI::App* command = app.add_subcommand("run")->group("")->prefix_command();
  command->set_help_flag();
  return {.flags = command, .run = [] {
            return absl::UnimplementedError(
                "`run` comes with the Python package: install the wheel that "
                "`./dev package` writes, and use its `stowage` command");
          }};
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Tools for Stowage, the storage layer of tensor runtimes.",
               "stowage");
  app.footer("Exits with 1 if memory runs out, and 2 for any other failure.");
  // With a minimum of 1, a misspelt subcommand would be reported as missing.
  app.require_subcommand(0, 1);
  const stowage::Command commands[] = {stowage::AddReplayCommand(app),
                                       stowage::AddReportCommand(app),
                                       AddRunCommand(app)};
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
