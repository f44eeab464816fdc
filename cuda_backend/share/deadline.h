#ifndef STOWAGE_CUDA_BACKEND_SHARE_DEADLINE_H_
#define STOWAGE_CUDA_BACKEND_SHARE_DEADLINE_H_

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "stowage/runtime/error.h"

namespace stowage {

// How long a call may wait for the other process. With 0 it only looks. When
// the time is up the call fails with kSystem and the errno value ETIMEDOUT, and
// has changed nothing.
using Timeout = std::chrono::milliseconds;
inline constexpr Timeout kNoTimeout = Timeout::max();
inline constexpr NativeCode kTimedOut{NativeCode::Domain::kErrno, ETIMEDOUT};

// The end of a timeout that starts now.
class Deadline {
 public:
  explicit Deadline(Timeout timeout) : timeout_(timeout) {}

  // Returns when `descriptor` may have one of poll's `events`. Fails, naming
  // what was `awaited`, if the time was up already.
  absl::Status Await(int descriptor, int16_t events,
                     absl::string_view awaited) const;
  // The same, until `changed` may have been notified.
  absl::Status Await(std::condition_variable& changed,
                     std::unique_lock<std::mutex>& lock,
                     absl::string_view awaited) const;

 private:
  using Clock = std::chrono::steady_clock;

  // In milliseconds, and never 0.
  absl::StatusOr<int> NextWait(absl::string_view awaited) const;

  const Timeout timeout_;
  const Clock::time_point start_ = Clock::now();
};

// kSystem with the errno value EPIPE: the other process ended, or let go,
// `before` something.
absl::Status PeerGoneError(absl::string_view before);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_DEADLINE_H_
