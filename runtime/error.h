// Failures are absl::Status values that also carry a category and, where a
// lower layer failed, that layer's own code.

#ifndef STOWAGE_RUNTIME_ERROR_H_
#define STOWAGE_RUNTIME_ERROR_H_

#include <optional>
#include <ostream>
#include <string>

#include "absl/base/optimization.h"
#include "absl/status/status.h"

namespace stowage {

// The values are part of the C interface: add at the end only.
enum class ErrorKind {
  kNone = 0,
  kInvalidArgument,  // A bad alignment, device number, file row and so on.
  kNeverIssued,      // No storage ever gave out this id or pointer.
  kForeignId,        // The id belongs to a storage that this one cannot reach.
  kPendingFree,      // The buffer was deallocated and waits for a flush.
  kFreed,            // The buffer was deallocated and flushed.
  kOutOfRange,       // The range ends past the buffer.
  kOverflow,         // Offset plus size does not fit in 64 bits.
  kStaleBinding,     // The binding's slot or buffer has been given up.
  kNeverFits,        // Larger than the device or the limit: do not retry.
  kOutOfMemory,      // Full right now: freeing memory may help.
  kUnavailable,      // No driver, too old a driver, or a forked child.
  kCapturing,        // Not possible while the stream is being captured.
  kDriver,           // The CUDA driver failed; see NativeCodeOf.
  kSystem,           // A system call or NIXL failed; see NativeCodeOf.
  kOther,            // A status that did not come from Stowage.
  kAsleep,           // The buffer's SleepGroup is asleep.
  kStrayWrite,       // The checked mode found a write outside a live buffer.
};

// A CUresult, an errno value or a status of NIXL's C interface.
struct NativeCode {
  enum class Domain { kCuda, kErrno, kNixl };

  Domain domain;
  int value;

  friend bool operator==(const NativeCode&, const NativeCode&) = default;
};

absl::Status MakeError(ErrorKind kind, const std::string& message,
                       std::optional<NativeCode> code = std::nullopt);

// The error for a system call that has just failed and set errno.
absl::Status ErrnoError(const char* call);

ErrorKind KindOf(const absl::Status& status);
std::optional<NativeCode> NativeCodeOf(const absl::Status& status);

std::ostream& operator<<(std::ostream& out, ErrorKind kind);

}  // namespace stowage

#define STOWAGE_RETURN_IF_ERROR(expression)         \
  do {                                              \
    absl::Status stowage_status = (expression);     \
    if (ABSL_PREDICT_FALSE(!stowage_status.ok())) { \
      return stowage_status;                        \
    }                                               \
  } while (false)

#define STOWAGE_ASSIGN_OR_RETURN(target, expression) \
  STOWAGE_ASSIGN_OR_RETURN_AT(__LINE__, target, expression)
#define STOWAGE_ASSIGN_OR_RETURN_AT(line, target, expression) \
  STOWAGE_ASSIGN_OR_RETURN_NAMED(line, target, expression)
#define STOWAGE_ASSIGN_OR_RETURN_NAMED(line, target, expression) \
  auto stowage_result_##line = (expression);                     \
  if (ABSL_PREDICT_FALSE(!stowage_result_##line.ok())) {         \
    return std::move(stowage_result_##line).status();            \
  }                                                              \
  target = *std::move(stowage_result_##line)  // NOLINT: may be a declaration.

#endif  // STOWAGE_RUNTIME_ERROR_H_
