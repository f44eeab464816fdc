#ifndef STOWAGE_TOOLS_TRACE_READER_H_
#define STOWAGE_TOOLS_TRACE_READER_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stowage/tools/trace.h"

namespace stowage {

// Reads an allocation log (log_row.h), plain or xz-compressed, in linear time.
// The result takes 16 bytes a row, or 20 with labels. An error names the file
// and, for a bad row, its line.
//
// A free takes its size and its stream from its allocation, since a buffer
// returns through the storage that made it. An allocation of 0
// bytes at the null pointer counts, and is freed at once; a free of null does
// nothing. A log without an allocation is an error.
absl::StatusOr<Trace> ReadTrace(
    const std::string& path,
    absl::FunctionRef<void(double fraction)> on_progress = [](double) {});

}  // namespace stowage

#endif  // STOWAGE_TOOLS_TRACE_READER_H_
