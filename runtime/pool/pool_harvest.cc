// How much free memory a stream may keep, and how the others take the rest.

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

uint64_t Pool::small_heap_allowance() const {
  return std::max(2 * kGranule, demand_ / 256);
}

uint64_t Pool::least_tail() const { return std::max(kMiB, demand_ / 512); }

// Needs the arena's lock. Under a limit, a tail is memory that may be missed.
void Pool::LimitTail(Arena& arena) {
  // A broker's Upkeep must run in the call that frees.
  if (broker_ != nullptr && &arena != stock_.get() &&
      arena.clock().reach() != Reach::kNever) {
    arena.clock().LeaveNoTail();
    return;
  }
  arena.clock().LimitTail(least_tail(),
                          std::min(capacity_ / 64, limit() / 512));
}

// A stream that is at work, and uses most of what it has, would soon come for
// the rest again. It keeps that if taking it would stall its thread; or if that
// was done only just now, and it is a trifle of the pool. The pool then grows
// until the streams stop robbing each other.
bool Pool::IsBusy(Member& member) const {
  constexpr uint64_t kAllocationsBetweenHarvests = 128;
  Arena& arena = *member.arena;
  const uint64_t allocations = arena.usage().allocations.get();
  const uint64_t spare = arena.spare_bytes();
  if (std::exchange(member.seen_allocations, allocations) != allocations &&
      spare < arena.usage().padded() &&
      (arena.lock().IsOwnedByAnotherThread() ||
       (allocations < member.spared_until && spare <= demand_ / 32))) {
    return true;
  }
  member.spared_until = allocations + kAllocationsBetweenHarvests;
  return false;
}

bool Pool::Harvest(const Arena* caller, const Arena* donor, Effort effort,
                   uint64_t first_size, absl::FunctionRef<bool()> is_enough) {
  const bool calm = effort == Effort::kCalm;
  absl::InlinedVector<Supplier, 8> suppliers;
  for (Member& member : members_) {
    Arena& arena = *member.arena;
    if (&arena != caller && &arena != donor && !member.closed &&
        arena.clock().reach() != Reach::kNever && arena.spare_bytes() > 0 &&
        !(calm && IsBusy(member))) {
      suppliers.push_back({&arena, MayTick(arena, caller, effort)});
    }
  }
  const auto take = [&](uint64_t min_size) {
    bool settled = false;
    for (Supplier& supplier : suppliers) {
      settled |= TakeFrom(supplier, min_size, calm);
    }
    return (SettlePassed() || settled) && is_enough();
  };
  if (!calm) return take(kMinAlignment);
  return (first_size > kGranule && take(first_size)) || take(kGranule);
}

// Returns whether the memory went past limbo.
bool Pool::TakeFrom(Supplier& supplier, uint64_t min_size, bool calm) {
  Arena& arena = *supplier.arena;
  StreamClock& clock = arena.clock();
  const std::unique_lock lock = arena.lock().LockAsWell();
  const bool small_too = !calm || arena.SmallHeapSpares(small_heap_allowance());
  bool worthwhile = small_too || arena.large().Find(min_size) != kNoBlock;
  if (!worthwhile) {
    arena.large().ForEachJoinable(min_size,
                                  [&](BlockId, Range) { worthwhile = true; });
  }
  if (!worthwhile) return false;
  FencePtr fence;
  if (!arena.cools()) {
    if (!std::exchange(supplier.told, true)) {
      clock.NoteWanted(arena.usage().padded(), least_tail());
    }
    const bool ticked = supplier.may_tick && clock.Tick().ok();
    if (!ticked && !clock.logs_frees()) return false;
    fence = clock.last_fence();
  }
  SendToLimbo(fence, arena.RemoveFenced(min_size, small_too));
  return fence == nullptr;
}

}  // namespace stowage
