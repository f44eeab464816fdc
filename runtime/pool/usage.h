// Byte counts that one thread at a time writes and any thread reads.

#ifndef STOWAGE_RUNTIME_POOL_USAGE_H_
#define STOWAGE_RUNTIME_POOL_USAGE_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace stowage {

// Writers hold a lock, so a change needs no atomic instruction.
class Counter {
 public:
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void Set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void Add(uint64_t amount) { Set(get() + amount); }
  void Subtract(uint64_t amount) { Set(get() - amount); }

 private:
  std::atomic<uint64_t> value_{0};
};

// One arena's share of the statistics.
struct Usage {
  Counter live;
  // While `live` stays at or below this, the pool is not at a new peak.
  Counter ceiling;
  // Live and pending buffers, without and with their padding.
  Counter requested;
  uint64_t padded() const { return small_padded.get() + other_padded.get(); }
  // The blocks of the small heap, and all the rest.
  Counter small_padded;
  Counter other_padded;
  // The part of that rest which lenders have.
  Counter lent;
  Counter allocations;
};

// The highest sum of live bytes over several arenas, with no shared counter on
// their hot paths: the room below the peak is dealt out as ceilings, and only
// an arena that passes its own comes here. Exact for calls that do not overlap.
// Thread-safe, and takes no other lock.
class PeakTracker {
 public:
  void Add(Usage& usage);
  void Remove(Usage& usage);

  // `caller` has passed its ceiling.
  void Raise(Usage& caller);

  uint64_t live();
  uint64_t peak();
  void ResetPeak();

 private:
  uint64_t SumLive() const;
  void DealCeilings();

  std::mutex mutex_;
  std::vector<Usage*> usages_;
  uint64_t peak_ = 0;
  // The peak less all the ceilings.
  uint64_t undealt_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_USAGE_H_
