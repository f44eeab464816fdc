// The files that a command writes.

#ifndef STOWAGE_TOOLS_OUTPUT_FILE_H_
#define STOWAGE_TOOLS_OUTPUT_FILE_H_

#include <string>

#include "absl/status/status.h"

namespace stowage {

// Whether two paths lead to one file, which need not exist yet.
bool IsSameFile(const std::string& a, const std::string& b);

// Finds, before the work and with no change to any file, that `path` cannot be
// written or that it has the name of a log.
absl::Status CheckOutput(const std::string& path);

// Creates or replaces the file.
absl::Status WriteOutput(const std::string& path, const std::string& text);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_OUTPUT_FILE_H_
