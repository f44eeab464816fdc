#ifndef STOWAGE_CUDA_BACKEND_SHARE_SIGNAL_LINE_H_
#define STOWAGE_CUDA_BACKEND_SHARE_SIGNAL_LINE_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/share/deadline.h"
#include "stowage/runtime/buffer/descriptor.h"
#include "stowage/runtime/pool/fork.h"

namespace stowage {

// One end of the signals between two processes. It makes no driver call.
//
// Each side counts its finished signals on a board in shared memory, and then
// rings a bell: one byte on a socket. The board lets any number of signals go
// unread, and the socket wakes a waiter, also when the other side dies. Nothing
// that the other side does to either can block or crash this one.
//
// Thread-safe.
class SignalLine {
 public:
  // The first end. Sets `board` and `bell` to what the second one needs.
  static absl::StatusOr<std::shared_ptr<SignalLine>> Open(Descriptor& board,
                                                          Descriptor& bell);
  // The second end, once it has checked what the descriptors are. They stay the
  // caller's. Several may join and take the first signal, which leaves no
  // trace, but only one can Claim the end.
  static absl::StatusOr<std::shared_ptr<SignalLine>> Join(int board, int bell);
  absl::Status Claim();

  SignalLine(const SignalLine&) = delete;
  SignalLine& operator=(const SignalLine&) = delete;
  ~SignalLine();

  // Numbers a signal, which the other side gets once it and all earlier ones
  // have finished.
  uint64_t Begin();
  void Finish(uint64_t number);
  // No signal after those that have finished will come, for this CUresult.
  void Fail(int result);

  // Waits for the other side's next signal.
  absl::Status Take(const Deadline& deadline);

 private:
  struct Board;
  class Bells;
  enum Side : uint8_t { kFirst, kSecond };

  static absl::StatusOr<std::shared_ptr<SignalLine>> Create(Side side,
                                                            int board,
                                                            Descriptor bell);
  SignalLine(Side side, Board* board, Descriptor bell);

  void Ring() const;
  // False if the other side is gone.
  bool ClearRings() const;
  absl::Status TakeInTurn(const Deadline& deadline);

  const Side side_;
  Board* const board_;
  const ProcessMark process_;
  Descriptor bell_;
  bool claimed_ = side_ == kFirst;
  // Belongs to the thread that has set taking_.
  uint64_t taken_ = 0;

  std::mutex mutex_;
  // Takers go in turn, or one could read the ring that another waits for.
  bool taking_ = false;
  std::condition_variable turn_ended_;
  uint64_t begun_ = 0;
  // Signals on different streams finish in any order.
  std::set<uint64_t> unfinished_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_SIGNAL_LINE_H_
