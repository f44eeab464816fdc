#include "stowage/cuda_backend/share/deadline.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {

absl::StatusOr<int> Deadline::NextWait(absl::string_view awaited) const {
  const auto spent = std::chrono::floor<Timeout>(Clock::now() - start_);
  const Timeout left = std::max(timeout_, spent) - spent;
  const int64_t milliseconds =
      std::min<int64_t>(left.count(), std::numeric_limits<int>::max());
  if (milliseconds == 0) {
    return MakeError(ErrorKind::kSystem,
                     absl::StrCat("timed out waiting for ", awaited),
                     kTimedOut);
  }
  return static_cast<int>(milliseconds);
}

absl::Status Deadline::Await(std::condition_variable& changed,
                             std::unique_lock<std::mutex>& lock,
                             absl::string_view awaited) const {
  STOWAGE_ASSIGN_OR_RETURN(const int milliseconds, NextWait(awaited));
  changed.wait_for(lock, Timeout(milliseconds));
  return absl::OkStatus();
}

absl::Status Deadline::Await(int descriptor, int16_t events,
                             absl::string_view awaited) const {
  STOWAGE_ASSIGN_OR_RETURN(const int milliseconds, NextWait(awaited));
  pollfd watched{descriptor, events};
  if (poll(&watched, 1, milliseconds) < 0 && errno != EINTR) {
    return ErrnoError("poll");
  }
  return absl::OkStatus();
}

absl::Status PeerGoneError(absl::string_view before) {
  return MakeError(
      ErrorKind::kSystem,
      absl::StrCat("the other process ended or hung up before ", before),
      NativeCode{NativeCode::Domain::kErrno, EPIPE});
}

}  // namespace stowage
