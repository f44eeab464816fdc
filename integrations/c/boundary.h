// Where statuses and exceptions turn into the C interface's last error.

#ifndef STOWAGE_INTEGRATIONS_C_BOUNDARY_H_
#define STOWAGE_INTEGRATIONS_C_BOUNDARY_H_

#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/error.h"

// Returns an error that names `argument` if it is null.
#define STOWAGE_REQUIRE(argument)                  \
  if (ABSL_PREDICT_FALSE((argument) == nullptr)) { \
    return ::stowage::c::NullError(#argument);     \
  }

namespace stowage::c {

absl::Status NullError(const char* argument);

// These set this thread's last error, and return its kind.
stowage_status Report(const absl::Status& failure);
stowage_status ReportCurrentException() noexcept;

// Runs the body of a C function, which returns an absl::Status.
template <typename Body>
stowage_status Guard(Body body) noexcept {
  try {
    const absl::Status status = body();
    return ABSL_PREDICT_TRUE(status.ok()) ? STOWAGE_OK : Report(status);
  } catch (...) {
    return ReportCurrentException();
  }
}

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_BOUNDARY_H_
