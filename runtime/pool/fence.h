// The pool's view of work that runs later: streams, and points in them.

#ifndef STOWAGE_RUNTIME_POOL_FENCE_H_
#define STOWAGE_RUNTIME_POOL_FENCE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace stowage {

// A point in queued work. Thread-safe.
class Event {
 public:
  virtual ~Event() = default;

  // Never blocks. False also when the answer cannot be had.
  virtual bool Passed() = 0;
};

// An event that has always passed.
std::shared_ptr<Event> PassedEvent();

// An ordered queue of work. Thread-safe.
class Stream {
 public:
  virtual ~Stream() = default;

  // An event behind all the work queued so far. Fails with kCapturing while
  // the stream's work goes into a graph.
  virtual absl::StatusOr<std::shared_ptr<Event>> Record() = 0;

  // The same in a call that uses the stream, whose user so runs no whole
  // capture meanwhile.
  virtual absl::StatusOr<std::shared_ptr<Event>> RecordInOwnCall() {
    return Record();
  }

  // Puts the stream's later work behind `event`, without blocking the host.
  // False if it cannot wait for that event, or not now.
  virtual absl::StatusOr<bool> Wait(Event& event) = 0;

  // What logs and snapshots call the stream.
  virtual uint64_t name() const { return reinterpret_cast<uintptr_t>(this); }
};

// Stands behind all the work that one stream had queued when the fence was
// handed out. It gets its event later, so that many frees share one.
// Thread-safe, but only one thread may set the event.
class Fence {
 public:
  explicit Fence(uint64_t stream_key) : stream_key_(stream_key) {}

  // Equal for the fences of one stream, which pass in order.
  uint64_t stream_key() const { return stream_key_; }

  void SetEvent(std::shared_ptr<Event> event) {
    event_ = std::move(event);
    has_event_.store(true, std::memory_order_release);
  }

  // Null until it is set.
  Event* event() const {
    return has_event_.load(std::memory_order_acquire) ? event_.get() : nullptr;
  }

  bool Passed() const { return event() != nullptr && event_->Passed(); }

 private:
  const uint64_t stream_key_;
  std::shared_ptr<Event> event_;
  std::atomic<bool> has_event_{false};
};

using FencePtr = std::shared_ptr<Fence>;

// The latest fence of each of several streams. Not thread-safe.
class FenceSet {
 public:
  // `fence` is no older than any earlier one of its stream. May forget others
  // that have passed.
  void Add(FencePtr fence);

  bool empty() const { return fences_.empty(); }

  // One fence that has not passed, or null. Forgets those that have.
  FencePtr Unpassed();

  // Forgets the fence that Unpassed has just returned.
  void DropUnpassed() { fences_.pop_back(); }

 private:
  static constexpr size_t kFewFences = 8;

  absl::InlinedVector<FencePtr, 2> fences_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_FENCE_H_
