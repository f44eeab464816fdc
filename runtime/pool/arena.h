// The part of a pool that one stream allocates from without any shared lock.

#ifndef STOWAGE_RUNTIME_POOL_ARENA_H_
#define STOWAGE_RUNTIME_POOL_ARENA_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "stowage/runtime/pool/alias_use.h"
#include "stowage/runtime/pool/biased_lock.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/lender.h"
#include "stowage/runtime/pool/small_heap.h"
#include "stowage/runtime/pool/stream_clock.h"
#include "stowage/runtime/pool/usage.h"

namespace stowage {

class Tracker;

// Where one buffer lies, and what its user keeps about it.
struct Allocation {
  // 0 for a buffer of size 0, unless it can grow.
  uint64_t address = 0;
  // As requested.
  uint64_t size = 0;
  // kNoBlock unless the buffer is one block of one of the arena's heaps.
  BlockId block = kNoBlock;
  // The arena does not look at this.
  uint32_t tag = 0;
};

// Work on a stream runs in order, so whatever is free in an arena may be used
// again on its stream at once. Other streams get it through the pool, behind a
// fence.
//
// All methods but the const ones need lock(). Order: the pool's mutex, then
// arenas' locks; only a holder of the former may take several of the latter.
class alignas(64) Arena {
 public:
  Arena(std::shared_ptr<Stream> stream, Reach reach, uint64_t alignment,
        PeakTracker& peak);

  BiasedLock& lock() { return lock_; }
  StreamClock& clock() { return clock_; }
  const Usage& usage() const { return usage_; }
  uint64_t alignment() const { return alignment_mask_ + 1; }

  // Both need a size of at most Heap::kMaxBlockSize.
  bool IsSmall(uint64_t size) const {
    // For a caller's constant size, this leaves only one path to compile.
    if (__builtin_constant_p(size) && size - 1 >= kSmallLimit) return false;
    return size - 1 < largest_small_;
  }
  uint64_t PaddedSize(uint64_t size) const {
    return IsSmall(size) ? small_.PaddedSize(LastByte(size))
                         : LastByte(size) + 1;
  }

  // The hot path. False for size 0, and if only the pool can help.
  bool TryAllocate(uint64_t size, Allocation& allocation);
  // The buffer stops counting as live. Its memory is pending until Free.
  void Kill(const Allocation& allocation) {
    usage_.live.Subtract(allocation.size);
    if (ABSL_PREDICT_FALSE(tracker_ != nullptr)) {
      TrackFree(allocation.address, allocation.size);
    }
  }
  void Free(const Allocation& allocation);

  // Whether a call that uses the stream should now run Pool::Upkeep.
  bool NeedsUpkeep() const {
    return !loose_frees_.empty() ||
           (clock_.logs_frees() && clock_.TickIsDue(usage_.padded()));
  }

  // The arena's user has the table of live buffers, and says here how to list
  // them. `list` is called under the lock, until the arena is closed.
  using Visitor = absl::FunctionRef<void(const Allocation&)>;
  void SetLiveLister(std::function<void(Visitor)> list) {
    list_live_ = std::move(list);
  }

  // For tracking.

  // Tells `tracker` of each buffer's birth and death, for as long as it is on.
  void ReportTo(Tracker& tracker);
  uint64_t StreamName() const;
  void ForEachLive(Visitor visit) const {
    if (list_live_) list_live_(visit);
  }
  // Visits the parts of each stitched buffer, with that buffer's address.
  void ForEachPiece(absl::FunctionRef<void(uint64_t, Range)> visit);

  // Memory that the CPU can touch is not protected by stream order. In such an
  // arena a freed buffer that work may use first cools, until a fence passes.
  // So its free memory needs no further fence. CoolFrees comes before the
  // first allocation.
  void CoolFrees() {
    cools_ = true;
    clock_.StopLoggingFrees();
  }
  bool cools() const { return cools_; }
  std::vector<Allocation>& cooling() { return cooling_; }

  // The rest is for the pool.

  Usage& usage() { return usage_; }
  SmallHeap& small() { return small_; }
  Heap& large() { return large_; }

  // Counts a buffer that the pool has placed. With kNoBlock it is loose: in no
  // heap, and listed in loose_frees() once it is freed.
  Allocation Admit(uint64_t address, uint64_t size, BlockId block);
  // The same for used blocks of large() that lie in a row behind `address`.
  Allocation AdmitStitched(uint64_t address, uint64_t size,
                           std::vector<BlockId> pieces,
                           std::shared_ptr<AliasUse> use);
  std::vector<Range>& loose_frees() { return loose_frees_; }
  // The same for a lender's memory, which it gets back once the buffer is
  // freed.
  Allocation AdmitLent(uint64_t address, uint64_t size, Lender& lender);
  // Null for any other buffer.
  Lender* LenderOf(uint64_t address) const;

  // A live buffer's lender has changed its size.
  void Resize(Allocation& allocation, uint64_t size);
  // A live block's bytes are being copied to `to`, which the arena now has, by
  // work on its stream.
  void Move(Allocation& allocation, Range to);

  // Adds free memory that the stream's queued work may still use or wait for.
  void AdoptUnfenced(Heap& heap, Range range);

  // Takes out the free blocks of at least `min_size` that the clock's last
  // fence covers, from the small heap too if `small_too`.
  std::vector<Range> RemoveFenced(uint64_t min_size, bool small_too);

  // The bytes of the heaps that no buffer uses. The pool's mutex is enough.
  uint64_t spare_bytes() {
    const uint64_t size = small_.heap().size() + large_.size();
    const uint64_t with_lent = size + usage_.lent.get();
    return with_lent - std::min(with_lent, usage_.padded());
  }
  // Whether small() has at least `bytes` that no buffer uses, beyond what it is
  // likely to need again as its buffers come and go.
  bool SmallHeapSpares(uint64_t bytes) {
    const uint64_t used = usage_.small_padded.get();
    return small_.heap().size() - used >= bytes + used / 3;
  }

 private:
  struct Stitch {
    std::vector<BlockId> pieces;
    std::shared_ptr<AliasUse> use;
  };

  // Of a buffer that is aligned at both ends. All ones for size 0.
  uint64_t LastByte(uint64_t size) const {
    return (size - 1) | alignment_mask_;
  }
  void Count(uint64_t address, uint64_t size);
  [[gnu::cold]] void TrackAllocation(uint64_t address, uint64_t size);
  [[gnu::cold]] void TrackFree(uint64_t address, uint64_t size);
  void Uncount(uint64_t size, uint64_t padded) {
    usage_.requested.Subtract(size);
    usage_.other_padded.Subtract(padded);
  }
  void TrackChange(Range before, Range after);
  // Never 0, so that an arena with a lent buffer is never taken for empty.
  uint64_t LentSize(uint64_t size) const {
    return PaddedSize(std::max<uint64_t>(size, 1));
  }
  void FreeOutsideHeaps(uint64_t address, uint64_t size);

  BiasedLock lock_;
  const uint64_t alignment_mask_;
  const uint64_t largest_small_;
  Usage usage_;
  // Null while nothing is tracked.
  Tracker* tracker_ = nullptr;
  std::vector<Range> loose_frees_;
  StreamClock clock_;
  Heap large_;
  SmallHeap small_{usage_.small_padded};
  absl::flat_hash_map<uint64_t, Stitch> stitches_;
  absl::flat_hash_map<uint64_t, Lender*> lenders_;
  PeakTracker& peak_;
  std::atomic<bool> cools_{false};
  std::vector<Allocation> cooling_;
  std::function<void(Visitor)> list_live_;
};

[[gnu::always_inline]] inline void Arena::Count(uint64_t address,
                                                uint64_t size) {
  const uint64_t live = usage_.live.get() + size;
  usage_.live.Set(live);
  usage_.requested.Add(size);
  usage_.allocations.Add(1);
  if (ABSL_PREDICT_FALSE(live > usage_.ceiling.get())) peak_.Raise(usage_);
  if (ABSL_PREDICT_FALSE(tracker_ != nullptr)) TrackAllocation(address, size);
}

[[gnu::always_inline]] inline bool Arena::TryAllocate(uint64_t size,
                                                      Allocation& allocation) {
  Cut cut;
  if (IsSmall(size)) {
    cut = small_.Allocate(small_.ClassOf(LastByte(size)));
    if (ABSL_PREDICT_FALSE(cut.block == kNoBlock)) return false;
  } else {
    if (ABSL_PREDICT_FALSE(size - 1 >= Heap::kMaxBlockSize)) return false;
    const uint64_t padded = LastByte(size) + 1;
    cut = large_.AllocateCut(padded);
    if (ABSL_PREDICT_FALSE(cut.block == kNoBlock)) return false;
    usage_.other_padded.Add(padded);
  }
  allocation = {cut.address, size, cut.block};
  Count(cut.address, size);
  return true;
}

[[gnu::always_inline]] inline void Arena::Free(const Allocation& allocation) {
  const uint64_t address = allocation.address;
  const uint64_t size = allocation.size;
  const BlockId block = allocation.block;
  if (ABSL_PREDICT_FALSE(block == kNoBlock)) {
    FreeOutsideHeaps(address, size);
    return;
  }
  usage_.requested.Subtract(size);
  uint64_t padded = LastByte(size) + 1;
  if (IsSmall(size)) {
    SmallHeap::SizeClass& size_class = small_.ClassOf(padded - 1);
    padded = size_class.size;
    small_.Free({address, block}, size_class);
  } else {
    usage_.other_padded.Subtract(padded);
    large_.Free(block);
  }
  if (clock_.logs_frees()) clock_.LogFree({address, address + padded});
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ARENA_H_
