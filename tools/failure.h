// How the tools word their errors.

#ifndef STOWAGE_TOOLS_FAILURE_H_
#define STOWAGE_TOOLS_FAILURE_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"
#include "stowage/tools/trace.h"

namespace stowage {

// The same failure, with text around its message.
inline absl::Status Reworded(absl::string_view before,
                             const absl::Status& failure,
                             absl::string_view after = "") {
  return MakeError(KindOf(failure),
                   absl::StrCat(before, failure.message(), after),
                   NativeCodeOf(failure));
}

inline bool IsLackOfMemory(const absl::Status& status) {
  const ErrorKind kind = KindOf(status);
  return kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kNeverFits;
}

// `advice` is empty, or a line of its own such as kHostIsTheLimit.
inline absl::Status DoesNotFit(const Trace& trace, const absl::Status& failure,
                               absl::string_view advice) {
  return Reworded(
      absl::StrCat("the job does not fit: its live buffers peak at ",
                   FormatBytes(trace.peak_live_bytes), ", and "),
      failure, advice);
}

inline constexpr char kHostIsTheLimit[] =
    "\nThat device is simulated on the host, and cannot be made larger.";

}  // namespace stowage

#endif  // STOWAGE_TOOLS_FAILURE_H_
