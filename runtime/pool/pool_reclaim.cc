// How freed memory leaves an arena, waits for its fences and is settled.

#include <algorithm>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

class Pool::DrainEvent final : public Event {
 public:
  DrainEvent(uint64_t drain, std::shared_ptr<std::atomic<uint64_t>> finished)
      : drain_(drain), finished_(std::move(finished)) {}

  bool Passed() override { return *finished_ >= drain_; }

 private:
  const uint64_t drain_;
  const std::shared_ptr<std::atomic<uint64_t>> finished_;
};

void Pool::RenewDrainFence() {
  drain_event_ = std::make_shared<DrainEvent>(++next_drain_, finished_drain_);
  // No arena has key 0, so none takes this line of limbo for its own.
  drain_fence_ = std::make_shared<Fence>(0);
  drain_fence_->SetEvent(drain_event_);
  stranded_bytes_ = 0;
}

bool Pool::MayTick(Arena& arena, const Arena* caller, Effort effort) {
  switch (arena.clock().reach()) {
    case Reach::kAlways:
      return true;
    case Reach::kLastResort:
      return &arena == caller || effort != Effort::kCalm;
    case Reach::kOwnCalls:
      return &arena == caller;
    case Reach::kNever:
      break;
  }
  return false;
}

// Right after a tick, which then covers all of it.
std::vector<Range> Pool::RemoveAll(Arena& arena) {
  std::vector<Range> ranges = arena.RemoveFenced(kMinAlignment, true);
  ranges.insert(ranges.end(), arena.loose_frees().begin(),
                arena.loose_frees().end());
  arena.loose_frees().clear();
  return ranges;
}

// A null fence means that the stream has never freed any of the ranges.
void Pool::SendToLimbo(FencePtr fence, std::vector<Range> ranges) {
  if (fence == nullptr) {
    for (const Range range : ranges) Settle(range);
  } else if (!ranges.empty()) {
    if (fence->event() == drain_event_.get()) {
      for (const Range range : ranges) stranded_bytes_ += range.size();
    }
    limbo_.Push({std::move(fence), std::move(ranges)});
  }
}

// For an arena whose stream can no longer be fenced. Only what no earlier fence
// covers has to wait for a drain.
void Pool::TickWithDrain(Arena& arena) {
  StreamClock& clock = arena.clock();
  if (arena.cools() || clock.logs_frees()) {
    SendToLimbo(arena.cools() ? nullptr : clock.last_fence(),
                arena.RemoveFenced(kMinAlignment, true));
  }
  stranded_bytes_ += clock.held_up();
  clock.TickWith(drain_event_);
}

bool Pool::SettlePassed() {
  const Limbo::Line passed = limbo_.TakePassed();
  for (const auto& batch : passed) {
    for (const Range range : batch.item) Settle(range);
  }
  return !passed.empty();
}

void Pool::CloseArena(Arena& arena) {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  ReturnRetirees();
  Member& member = MemberOf(arena);
  member.closed = true;
  const std::lock_guard arena_lock(arena.lock());
  arena.SetLiveLister(nullptr);
  StreamClock& clock = arena.clock();
  if (clock.reach() == Reach::kNever) return;
  if (clock.reach() == Reach::kOwnCalls || !clock.Tick().ok()) {
    TickWithDrain(arena);
  }
  member.gate.Add(clock.last_fence());
  SendToLimbo(clock.last_fence(), RemoveAll(arena));
  clock.Stop();
}

void Pool::RestartArena(Arena& arena, std::shared_ptr<Stream> stream) {
  const std::lock_guard lock(mutex_);
  const std::lock_guard arena_lock(arena.lock());
  StreamClock& clock = arena.clock();
  TickWithDrain(arena);
  SendToLimbo(drain_fence_, RemoveAll(arena));
  clock.Restart(std::move(stream));
  LimitTail(arena);
}

void Pool::Reclaim(const Arena* caller, Effort effort) {
  RetireAllCooling();
  for (const Member& member : members_) {
    Arena& arena = *member.arena;
    if (!member.closed && arena.clock().awaited() &&
        MayTick(arena, caller, effort)) {
      const std::lock_guard lock(arena.lock());
      // A stream that cannot be fenced now only keeps its waiters waiting.
      arena.clock().Tick().IgnoreError();
    }
  }
  ReturnRetirees();
  EmptyClosedArenas();
  SettlePassed();
  CollectLent(nullptr);
}

void Pool::RetireAllCooling() {
  for (const Member& member : members_) {
    if (!member.arena->cools()) continue;
    const std::lock_guard lock(member.arena->lock());
    RetireCooling(member.arena);
  }
}

void Pool::ReturnRetirees() {
  std::vector<Retiree> arrived;
  {
    const std::lock_guard lock(inbox_mutex_);
    arrived.swap(inbox_);
  }
  for (auto& entry : quarantine_.TakePassed()) Route(std::move(entry.item));
  for (Retiree& retiree : arrived) Route(std::move(retiree));
}

void Pool::Route(Retiree retiree) {
  Arena& arena = *retiree.arena;
  if (retiree.LostItsStream()) {
    retiree.stream_key = 0;
    retiree.fences.Add(drain_fence_);
    stranded_bytes_ += retiree.allocation.size;
  }
  if (FencePtr fence = retiree.fences.Unpassed()) {
    quarantine_.Push({std::move(fence), std::move(retiree)});
    return;
  }
  const std::lock_guard lock(arena.lock());
  retiree.Free();
}

void Pool::EmptyClosedArenas() {
  std::erase_if(members_, [this](Member& member) {
    Arena& arena = *member.arena;
    if (!member.closed) return false;
    const uint64_t padded = arena.usage().padded();
    if (member.emptied_at == padded || member.gate.Unpassed()) return false;
    const std::lock_guard lock(arena.lock());
    arena.clock().TickWith(PassedEvent());
    SendToLimbo(nullptr, RemoveAll(arena));
    member.emptied_at = padded;
    if (padded != 0) return false;
    departed_allocations_ += arena.usage().allocations.get();
    peak_.Remove(arena.usage());
    return true;
  });
}

void Pool::NoteDonation(const Request& request) {
  MemberOf(request.arena).gate.Add(request.donor->clock().NextFence());
}

absl::Status Pool::ForceRetirees(Arena& caller) {
  const std::lock_guard lock(caller.lock());
  absl::Status status;
  for (auto& entry : quarantine_.TakeAll()) {
    const absl::StatusOr<bool> forced = Force(entry.item, caller);
    status.Update(forced.status());
    if (!forced.value_or(false)) quarantine_.Push(std::move(entry));
  }
  return status;
}

// Puts the caller's stream behind every user of the buffer, and gives it the
// memory. No other stream may be made to wait: its thread may just be beginning
// a capture, which that would ruin.
absl::StatusOr<bool> Pool::Force(const Retiree& retiree, Arena& caller) {
  const std::shared_ptr<Stream>& stream = caller.clock().stream();
  Arena& owner = *retiree.arena;
  if (stream == nullptr || owner.cools() || retiree.LostItsStream() ||
      !MayTick(owner, &caller, Effort::kForced)) {
    return false;
  }
  FenceSet fences = retiree.fences;
  std::unique_lock<BiasedLock> owner_lock;
  if (&owner != &caller) {
    owner_lock = owner.lock().LockAsWell();
    if (!owner.clock().Tick().ok()) return false;
    fences.Add(owner.clock().last_fence());
  }
  while (const FencePtr fence = fences.Unpassed()) {
    if (fence->event() == nullptr) return false;
    STOWAGE_ASSIGN_OR_RETURN(const bool waits, stream->Wait(*fence->event()));
    if (!waits) return false;
    fences.DropUnpassed();
  }
  if (&owner == &caller) {
    retiree.Free();
    return true;
  }
  const absl::StatusOr<std::shared_ptr<Event>> behind_all = stream->Record();
  if (!behind_all.ok()) return false;
  retiree.Free();
  owner.clock().TickWith(*behind_all);
  caller.clock().TickWith(*behind_all);
  SendToLimbo(caller.clock().last_fence(), RemoveAll(owner));
  return true;
}

// The pool would otherwise fill the device, and then wait all the same.
absl::Status Pool::DrainIfMuchIsStranded(std::unique_lock<std::mutex>& lock) {
  uint64_t stranded = stranded_bytes_;
  for (const Member& member : members_) {
    // Its stream may never be passed again.
    const StreamClock& clock = member.arena->clock();
    if (clock.reach() == Reach::kOwnCalls) stranded += clock.held_up();
  }
  return stranded > std::max(kLeastStrandedForDrain, demand_ / 4)
             ? Drain(lock)
             : absl::OkStatus();
}

absl::Status Pool::Drain(std::unique_lock<std::mutex>& lock) {
  RetireAllCooling();
  ReturnRetirees();
  for (const Member& member : members_) {
    Arena& arena = *member.arena;
    if (member.closed || arena.clock().reach() == Reach::kNever) continue;
    const std::lock_guard arena_lock(arena.lock());
    arena.clock().TickWith(drain_event_);
    SendToLimbo(arena.clock().last_fence(), RemoveAll(arena));
  }
  // The drain covers these buffers' borrowers too. Their memory only passes
  // through its arena, whose stream must not have it sooner than any other.
  for (auto& entry : quarantine_.TakeAll()) {
    Arena& arena = *entry.item.arena;
    if (arena.clock().reach() == Reach::kNever || MemberOf(arena).closed) {
      // A fence of another pool's stream may never get an event that passes.
      entry.item.fences = {};
      entry.item.fences.Add(drain_fence_);
      quarantine_.Push({drain_fence_, std::move(entry.item)});
      continue;
    }
    const std::lock_guard arena_lock(arena.lock());
    entry.item.Free();
    arena.clock().TickWith(drain_event_);
    SendToLimbo(drain_fence_, RemoveAll(arena));
  }

  CollectLent(drain_fence_);

  const uint64_t drain = next_drain_;
  RenewDrainFence();
  lock.unlock();
  absl::Status status = DrainDevice();
  lock.lock();
  if (status.ok() && *finished_drain_ < drain) *finished_drain_ = drain;
  return status;
}

}  // namespace stowage
