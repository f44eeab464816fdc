// The subcommands of `stowage`. Each is a file of its own, declared here and
// listed in main.cc.

#ifndef STOWAGE_TOOLS_COMMAND_H_
#define STOWAGE_TOOLS_COMMAND_H_

#include <functional>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"

namespace stowage {

struct Command {
  CLI::App* flags;
  // Called if `flags` was chosen, once the command line has been parsed.
  std::function<absl::Status()> run;
};

Command AddReplayCommand(CLI::App& app);
Command AddReportCommand(CLI::App& app);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_COMMAND_H_
