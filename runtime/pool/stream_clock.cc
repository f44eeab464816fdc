#include "stowage/runtime/pool/stream_clock.h"

#include <algorithm>
#include <utility>

#include "stowage/runtime/error.h"

namespace stowage {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

uint64_t NewKey() {
  static constinit std::atomic<uint64_t> keys{0};
  return ++keys;
}

}  // namespace

StreamClock::StreamClock(std::shared_ptr<Stream> stream, Reach reach)
    : logs_frees_(reach == Reach::kLastResort || reach == Reach::kOwnCalls),
      reach_(reach),
      key_(NewKey()),
      stream_(std::move(stream)) {}

FencePtr StreamClock::NextFence() {
  if (next_fence_ == nullptr) {
    next_fence_ = std::make_shared<Fence>(key());
    awaited_.store(true, kRelaxed);
  }
  return next_fence_;
}

void StreamClock::LogNewFree(Range range) {
  // Field by field: a wider read of `range` would wait for the store buffer.
  Range& logged = unfenced_.emplace_back();
  logged.begin = range.begin;
  logged.end = range.end;
  CountUnfenced(range.size());
}

absl::Status StreamClock::TickBy(
    absl::StatusOr<std::shared_ptr<Event>> (Stream::*record)()) {
  if (stream_ == nullptr) {
    return MakeError(ErrorKind::kCapturing, "the stream is being captured");
  }
  STOWAGE_ASSIGN_OR_RETURN(std::shared_ptr<Event> event, (*stream_.*record)());
  if (unfenced_bytes_ <= tail_bytes_) {
    if (rest_ticks_ > 0) --rest_ticks_;
  } else if (++ticks_ % ticks_per_doubling_ == 0) {
    tail_bytes_ = std::min(2 * tail_bytes_, most_tail_bytes_);
  }
  TickWith(std::move(event));
  return absl::OkStatus();
}

void StreamClock::TickWith(std::shared_ptr<Event> event) {
  if (next_fence_ == nullptr) next_fence_ = std::make_shared<Fence>(key());
  next_fence_->SetEvent(std::move(event));
  last_fence_ = std::exchange(next_fence_, nullptr);
  awaited_.store(false, kRelaxed);
  held_up_.Set(0);
  unfenced_.clear();
  unfenced_bytes_ = 0;
}

void StreamClock::Restart(std::shared_ptr<Stream> stream) {
  stream_ = std::move(stream);
  key_.store(NewKey(), kRelaxed);
  last_fence_ = nullptr;
  resting_bytes_ = 0;
  rest_ticks_ = kRestTicks;
}

void StreamClock::LimitTail(uint64_t least, uint64_t most) {
  tail_bytes_ = std::min(least, most);
  most_tail_bytes_ = most;
  ticks_ = 0;
}

void StreamClock::NoteWanted(uint64_t used, uint64_t least_tail) {
  const bool foreseen = used == resting_bytes_ && unfenced_bytes_ < kMiB;
  const uint64_t earned = ticks_ > 0 ? kTrust * tail_bytes_ : tail_bytes_;
  LimitTail(foreseen ? earned : least_tail, most_tail_bytes_);
  ticks_per_doubling_ = foreseen ? kQuickDoubling : kSlowDoubling;
  resting_bytes_ = used;
  rest_ticks_ = kRestTicks;
}

}  // namespace stowage
