// Which of one stream's frees a fence already covers.

#ifndef STOWAGE_RUNTIME_POOL_STREAM_CLOCK_H_
#define STOWAGE_RUNTIME_POOL_STREAM_CLOCK_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "stowage/runtime/pool/fence.h"
#include "stowage/runtime/pool/range.h"
#include "stowage/runtime/pool/usage.h"

namespace stowage {

// When the pool may record an event on a stream.
enum class Reach {
  // At any time: the stream outlives its arena.
  kAlways,
  // In calls that use the stream, and otherwise only as a last resort, because
  // it would make other streams wait. Default streams are such.
  kLastResort,
  // Only in calls that use the stream: its owner may destroy it at any time.
  kOwnCalls,
  // Never: the work is a graph's, and may run again until the arena is closed.
  kNever,
};

// Guarded by its arena's lock, but for the methods that say otherwise.
class StreamClock {
 public:
  // `stream` is null for Reach::kNever, or while it is not known yet.
  StreamClock(std::shared_ptr<Stream> stream, Reach reach);

  const std::shared_ptr<Stream>& stream() const { return stream_; }
  Reach reach() const { return reach_; }
  // Unique in the process to the present stream. Needs no lock.
  uint64_t key() const { return key_.load(std::memory_order_relaxed); }

  // A fence behind the work queued so far. It has no event until Tick.
  FencePtr NextFence();
  // The same for a fence that keeps `bytes` out of every heap meanwhile.
  FencePtr NextFenceHolding(uint64_t bytes) {
    held_up_.Add(bytes);
    return NextFence();
  }
  // The sum of those since the last tick. Needs no lock.
  uint64_t held_up() const { return held_up_.get(); }
  // Whether such a fence is out. Needs no lock.
  bool awaited() const { return awaited_.load(std::memory_order_relaxed); }

  // Records an event, which then covers every free so far.
  absl::Status Tick() { return TickBy(&Stream::Record); }
  absl::Status TickInOwnCall() { return TickBy(&Stream::RecordInOwnCall); }
  // The same with an event from elsewhere that is behind the stream's work.
  void TickWith(std::shared_ptr<Event> event);
  // Null before the first tick.
  const FencePtr& last_fence() const { return last_fence_; }

  // Lets go of the stream, after a last tick.
  void Stop() { stream_ = nullptr; }
  // Starts afresh on another stream, after a last tick on the old one.
  void Restart(std::shared_ptr<Stream> stream);

  // A stream that cannot be fenced late logs its frees and ticks in its own
  // calls, so that other streams can take all but a small tail of them.
  bool logs_frees() const { return logs_frees_; }
  void StopLoggingFrees() { logs_frees_ = false; }
  void LogFree(Range range) {
    if (unfenced_.empty() || unfenced_.back() != range) LogNewFree(range);
  }
  void CountUnfenced(uint64_t bytes) { unfenced_bytes_ += bytes; }
  // For a free that keeps whole pages from the driver until it is fenced.
  void DemandTick() { CountUnfenced(tail_bytes_ + 1); }
  // The frees since the last tick, in no order. They may overlap.
  std::vector<Range>& unfenced() { return unfenced_; }
  // `used` is the arena's padded bytes.
  bool TickIsDue(uint64_t used) const {
    return unfenced_bytes_ > tail_bytes_ ||
           unfenced_.size() >= kMaxLoggedFrees ||
           (rest_ticks_ > 0 && used <= resting_bytes_ &&
            unfenced_bytes_ >= (used == 0 ? 1 : kMiB));
  }

  // The tail starts at `least` and doubles, up to `most`, as the stream ticks:
  // a stream whose tail nobody misses need not pay for events.
  void LimitTail(uint64_t least, uint64_t most);
  // Makes a tick due at every free, whatever the stream's reach.
  void LeaveNoTail() {
    logs_frees_ = true;
    LimitTail(0, 0);
  }
  // Another stream has come for the arena's free memory, and found `used` bytes
  // in use. A stream tends to go idle where it did before, so for a while a
  // free that gets there leaves no tail. Nor does a new stream's last free: it
  // may be one of many short-lived ones. Until a stream has been found resting
  // where it was expected, its tail grows only slowly.
  void NoteWanted(uint64_t used, uint64_t least_tail);
  void ExpectToBeWanted() { ticks_per_doubling_ = kSlowDoubling; }

 private:
  static constexpr size_t kMaxLoggedFrees = 1024;
  static constexpr uint64_t kRestTicks = 64;
  // How much the tail grows each time the stream is found resting as expected.
  static constexpr uint64_t kTrust = 8;
  static constexpr uint64_t kQuickDoubling = 64;
  static constexpr uint64_t kSlowDoubling = 512;

  void LogNewFree(Range range);
  absl::Status TickBy(
      absl::StatusOr<std::shared_ptr<Event>> (Stream::*record)());

  bool logs_frees_;
  const Reach reach_;
  uint64_t unfenced_bytes_ = 0;
  uint64_t tail_bytes_ = 0;
  uint64_t resting_bytes_ = 0;
  uint64_t rest_ticks_ = kRestTicks;
  std::vector<Range> unfenced_;
  uint64_t most_tail_bytes_ = 0;
  uint64_t ticks_ = 0;
  uint64_t ticks_per_doubling_ = kQuickDoubling;
  std::atomic<uint64_t> key_;
  std::atomic<bool> awaited_{false};
  Counter held_up_;
  std::shared_ptr<Stream> stream_;
  FencePtr next_fence_;
  FencePtr last_fence_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_STREAM_CLOCK_H_
