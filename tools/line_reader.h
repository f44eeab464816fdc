#ifndef STOWAGE_TOOLS_LINE_READER_H_
#define STOWAGE_TOOLS_LINE_READER_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace stowage {

// Calls `on_line` with each line of a file, in constant memory, and stops at
// its first error, which is returned with the line's number in front. A name
// that ends in .xz is decompressed. Lines may end in LF, CRLF or CR.
//
// `on_progress` is told, now and then, what fraction of the file has been read.
absl::Status ForEachLine(
    const std::string& path,
    absl::FunctionRef<absl::Status(absl::string_view line)> on_line,
    absl::FunctionRef<void(double fraction)> on_progress);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_LINE_READER_H_
