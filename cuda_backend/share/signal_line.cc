#include "stowage/cuda_backend/share/signal_line.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/share/unix_socket.h"
#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/error.h"

namespace stowage {

constexpr char kAwaited[] = "the other process's signal";

// Starts as zeros.
struct SignalLine::Board {
  struct Column {
    std::atomic<uint64_t> finished;
    std::atomic<int32_t> failure;
  };

  std::array<Column, 2> sides;
  std::atomic<uint32_t> claimed;
};

// The bells of this process. A forked child closes its copies, which would
// otherwise hide this process's death for as long as the child lived.
class SignalLine::Bells {
 public:
  static Bells& Get() {
    // Never destroyed: a stream callback may end a line during the exit.
    static auto* const bells = new Bells;
    return *bells;
  }

  void Add(int bell) {
    const std::lock_guard lock(mutex_);
    open_.insert(bell);
  }
  void Remove(int bell) {
    const std::lock_guard lock(mutex_);
    open_.erase(bell);
  }

 private:
  Bells() {
    pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                   [] { Get().CloseInChild(); });
  }

  void CloseInChild() {
    for (const int bell : std::exchange(open_, {})) close(bell);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> open_;
};

absl::StatusOr<std::shared_ptr<SignalLine>> SignalLine::Open(Descriptor& board,
                                                             Descriptor& bell) {
  STOWAGE_ASSIGN_OR_RETURN(board,
                           NewMemoryFile("stowage signals", sizeof(Board)));
  if (fcntl(board.get(), F_ADD_SEALS,
            F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
    return ErrnoError("sealing a file");
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) < 0) {
    return ErrnoError("socketpair");
  }
  bell = Descriptor(ends[kSecond]);
  return Create(kFirst, board.get(), Descriptor(ends[kFirst]));
}

absl::StatusOr<std::shared_ptr<SignalLine>> SignalLine::Join(int board,
                                                             int bell) {
  // Touching a file that has been cut short would raise SIGBUS.
  const int seals = fcntl(board, F_GET_SEALS);
  struct stat facts{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(board, &facts) < 0 ||
      facts.st_size != sizeof(Board)) {
    return MakeError(ErrorKind::kInvalidArgument,
                     "the share ticket's second descriptor is not its sealed "
                     "file of signals");
  }
  STOWAGE_RETURN_IF_ERROR(
      CheckUnixSocket(bell, "the share ticket's third descriptor"));
  Descriptor own_bell(fcntl(bell, F_DUPFD_CLOEXEC, 0));
  if (own_bell.get() < 0) return ErrnoError("duplicating a descriptor");
  return Create(kSecond, board, std::move(own_bell));
}

absl::StatusOr<std::shared_ptr<SignalLine>> SignalLine::Create(
    Side side, int board, Descriptor bell) {
  void* const mapped = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                            MAP_SHARED, board, 0);
  if (mapped == MAP_FAILED) return ErrnoError("mmap");
  return std::shared_ptr<SignalLine>(
      new SignalLine(side, static_cast<Board*>(mapped), std::move(bell)));
}

SignalLine::SignalLine(Side side, Board* board, Descriptor bell)
    : side_(side), board_(board), bell_(std::move(bell)) {
  Bells::Get().Add(bell_.get());
}

SignalLine::~SignalLine() {
  munmap(board_, sizeof(Board));
  if (process_.inherited()) {
    std::ignore = bell_.Release();
    return;
  }
  // Closing is not enough while a ticket has a copy.
  if (claimed_) shutdown(bell_.get(), SHUT_RDWR);
  Bells::Get().Remove(bell_.get());
}

absl::Status SignalLine::Claim() {
  claimed_ = board_->claimed.exchange(1) == 0;
  if (claimed_) return absl::OkStatus();
  return MakeError(
      ErrorKind::kInvalidArgument,
      "the share ticket has been used: export the buffer once for each import");
}

uint64_t SignalLine::Begin() {
  const std::lock_guard lock(mutex_);
  unfinished_.insert(begun_);
  return begun_++;
}

void SignalLine::Finish(uint64_t number) {
  const std::lock_guard lock(mutex_);
  unfinished_.erase(number);
  board_->sides[side_].finished =
      unfinished_.empty() ? begun_ : *unfinished_.begin();
  Ring();
}

void SignalLine::Fail(int result) {
  board_->sides[side_].failure = result;
  Ring();
}

// If this fails, the other side is gone or has rings to read already.
void SignalLine::Ring() const {
  send(bell_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Old rings must not hide the end behind them from a wait that only looks. The
// bound is for another side that never stops ringing.
bool SignalLine::ClearRings() const {
  constexpr int kMostReads = 2;
  std::array<char, 4096> rings{};
  for (int reads = 0; reads < kMostReads; ++reads) {
    const ssize_t count =
        recv(bell_.get(), rings.data(), rings.size(), MSG_DONTWAIT);
    if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  }
  return true;
}

absl::Status SignalLine::Take(const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  while (taking_) {
    STOWAGE_RETURN_IF_ERROR(deadline.Await(turn_ended_, lock, kAwaited));
  }
  taking_ = true;
  lock.unlock();
  absl::Status status = TakeInTurn(deadline);
  lock.lock();
  taking_ = false;
  turn_ended_.notify_all();
  return status;
}

absl::Status SignalLine::TakeInTurn(const Deadline& deadline) {
  const Board::Column& other =
      board_->sides[side_ == kFirst ? kSecond : kFirst];
  while (other.finished <= taken_) {
    // The board is read after the bell, so that no signal falls between them.
    const bool gone = !ClearRings();
    const int failure = other.failure;
    if (other.finished > taken_) break;
    if (failure != 0) {
      return MakeError(ErrorKind::kDriver,
                       absl::StrCat("the other process's work on the shared "
                                    "buffer failed with CUDA error ",
                                    failure),
                       NativeCode{NativeCode::Domain::kCuda, failure});
    }
    if (gone) return PeerGoneError("it signalled that its work was done");
    STOWAGE_RETURN_IF_ERROR(deadline.Await(bell_.get(), POLLIN, kAwaited));
  }
  ++taken_;
  return absl::OkStatus();
}

}  // namespace stowage
