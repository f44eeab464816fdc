// The pool's entry points. pool_harvest.cc and pool_reclaim.cc move memory
// between streams.

#include "stowage/runtime/pool/pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"

namespace stowage {

Pool::Pool(uint64_t capacity)
    : capacity_(std::min(capacity, Heap::kMaxBlockSize)),
      finished_drain_(std::make_shared<std::atomic<uint64_t>>(0)) {
  RenewDrainFence();
}

absl::Status Pool::CheckAlignment(uint64_t alignment) {
  if (std::has_single_bit(alignment) && alignment >= kMinAlignment &&
      alignment <= kGranule) {
    return absl::OkStatus();
  }
  return MakeError(
      ErrorKind::kInvalidArgument,
      absl::StrCat("alignment ", alignment, " is not a power of two from ",
                   kMinAlignment, " to ", kGranule));
}

std::shared_ptr<Arena> Pool::OpenArena(std::shared_ptr<Stream> stream,
                                       Reach reach, uint64_t alignment) {
  auto arena =
      std::make_shared<Arena>(std::move(stream), reach, alignment, peak_);
  const std::lock_guard lock(mutex_);
  EmptyClosedArenas();
  peak_.Add(arena->usage());
  members_.push_back({arena});
  arena->ReportTo(tracker_);
  LimitTail(*arena);
  if (members_.size() > 1) arena->clock().ExpectToBeWanted();
  return arena;
}

Pool::Member& Pool::MemberOf(const Arena& arena) {
  return *std::find_if(members_.begin(), members_.end(), [&](const Member& m) {
    return m.arena.get() == &arena;
  });
}

absl::StatusOr<Allocation> Pool::Allocate(Arena& arena, uint64_t size,
                                          Arena* donor) {
  if (inherited()) return InheritedError();
  absl::StatusOr<Allocation> allocation = ClimbAndRetry(arena, size, donor);
  if (!allocation.ok()) {
    const std::lock_guard lock(arena.lock());
    tracker_.Failed(size, arena.StreamName());
  }
  return allocation;
}

absl::StatusOr<Allocation> Pool::ClimbAndRetry(Arena& arena, uint64_t size,
                                               Arena* donor) {
  STOWAGE_RETURN_IF_ERROR(CheckFits(size));
  std::optional<Allocation> allocation;
  STOWAGE_RETURN_IF_ERROR(RetryWithHandler(size, [&]() -> absl::StatusOr<bool> {
    STOWAGE_ASSIGN_OR_RETURN(allocation, broker_ != nullptr
                                             ? broker_->Allocate(arena, size)
                                             : Climb(arena, donor, size));
    return allocation.has_value();
  }));
  return allocation.value_or(Allocation{});
}

absl::Status Pool::RetryWithHandler(
    uint64_t size, absl::FunctionRef<absl::StatusOr<bool>()> attempt) {
  while (true) {
    SweepGraveyard();
    STOWAGE_ASSIGN_OR_RETURN(bool done, attempt());
    // A graph may have ended while the attempt waited for the device.
    if (!done && SweepGraveyard()) {
      STOWAGE_ASSIGN_OR_RETURN(done, attempt());
    }
    if (done) return absl::OkStatus();
    std::unique_lock lock(mutex_);
    const OutOfMemoryHandler handler = handler_;
    lock.unlock();
    if (!handler || !handler(size)) return OutOfMemoryError(size);
  }
}

uint64_t Pool::DemandWith(uint64_t size) {
  if (const uint64_t peak = peak_.peak(); peak != seen_peak_) {
    demand_ = std::max(demand_, seen_peak_ = peak);
  }
  return std::max(demand_, std::max(peak_.live(), stock_peak_.live()) + size);
}

Pool::Provided Pool::Climb(Arena& arena, Arena* donor, uint64_t size) {
  std::unique_lock lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(DrainIfMuchIsStranded(lock));
  const uint64_t wanted = DemandWith(size);
  const bool alone = IsAlone(arena);
  const uint64_t demand_before = demand_;
  for (const Effort effort :
       {Effort::kCalm, Effort::kPressed, Effort::kForced, Effort::kDrained}) {
    if (effort == Effort::kForced) {
      if (quarantine_.empty()) continue;
      STOWAGE_RETURN_IF_ERROR(ForceRetirees(arena));
    } else if (effort == Effort::kDrained) {
      STOWAGE_RETURN_IF_ERROR(Drain(lock));
    }
    Reclaim(&arena, effort);

    const std::lock_guard arena_lock(arena.lock());
    std::unique_lock<BiasedLock> donor_lock;
    if (donor != nullptr) donor_lock = donor->lock().LockAsWell();
    demand_ = std::max(demand_, wanted);
    Provided provided = Provide({arena, donor, size, effort, alone});
    if (provided.ok() && provided->has_value()) return provided;
    // A request that fails says nothing about what the job needs.
    demand_ = demand_before;
    if (!provided.ok()) return provided;
  }
  return std::nullopt;
}

bool Pool::IsAlone(const Arena& arena) {
  std::pair<const Arena*, uint64_t> visit{&arena, 0};
  for (const Member& member : members_) {
    if (member.arena.get() == &arena) continue;
    visit.second += member.arena->usage().allocations.get();
  }
  return std::exchange(last_visit_, visit) == visit;
}

absl::Status Pool::CheckFits(uint64_t size) const {
  const uint64_t most = ceiling();
  if (size <= most) return absl::OkStatus();
  return MakeError(ErrorKind::kNeverFits,
                   absl::StrCat(size, " bytes can never fit: the ",
                                most == capacity_ ? "pool's capacity is "
                                                  : "pool's limit is ",
                                FormatBytes(most)));
}

absl::Status Pool::OutOfMemoryError(uint64_t size) {
  const Statistics now = statistics();
  return MakeError(
      ErrorKind::kOutOfMemory,
      absl::StrCat(
          "out of memory for ", FormatBytes(size), ": the pool holds ",
          FormatBytes(now.held_bytes), " of ",
          limit() < capacity_ ? "its limit of " : "its capacity of ",
          FormatBytes(ceiling()), "; ", FormatBytes(now.live_bytes),
          " are live, ", FormatBytes(now.padding_bytes), " are padding, and ",
          FormatBytes(now.pending_bytes), " (", now.pending_bytes,
          " bytes) are freed but pending until a Flush or a graph's end",
          tracker_.DescribeLabels()));
}

absl::Status Pool::Upkeep(Arena& arena) {
  if (broker_ != nullptr) broker_->Upkeep(arena);
  absl::Status status = arena.clock().TickInOwnCall();
  // A stream that is being captured, or whose thread has exited, takes no
  // event. Its frees are good all the same, and wait for a later tick or a
  // drain.
  const ErrorKind kind = KindOf(status);
  return kind == ErrorKind::kCapturing || kind == ErrorKind::kUnavailable
             ? absl::OkStatus()
             : status;
}

void Pool::Retire(Retiree retiree) {
  if (inherited() || retiree.allocation.address == 0) return;
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back(std::move(retiree));
}

void Pool::RetireCooling(const std::shared_ptr<Arena>& arena) {
  std::vector<Allocation>& cooling = arena->cooling();
  if (cooling.empty()) return;
  Retiree retiree{arena, cooling.front()};
  retiree.companions.assign(cooling.begin() + 1, cooling.end());
  retiree.fences.Add(arena->clock().NextFence());
  cooling.clear();
  Retire(std::move(retiree));
}

absl::Status Pool::SetLimit(uint64_t bytes) {
  if (inherited()) return InheritedError();
  SweepGraveyard();
  std::unique_lock lock(mutex_);
  if (ReadStatistics().held_bytes > bytes) {
    STOWAGE_RETURN_IF_ERROR(TrimLocked(lock));
  }
  if (const uint64_t held = ReadStatistics().held_bytes; held > bytes) {
    return MakeError(
        ErrorKind::kOutOfMemory,
        absl::StrCat("cannot limit the pool to ", FormatBytes(bytes),
                     ": buffers still hold ", FormatBytes(held), " of pages"));
  }
  limit_ = bytes;
  for (Member& member : members_) {
    const std::lock_guard arena_lock(member.arena->lock());
    LimitTail(*member.arena);
  }
  return absl::OkStatus();
}

absl::Status Pool::Preallocate(uint64_t bytes) {
  if (inherited()) return InheritedError();
  STOWAGE_RETURN_IF_ERROR(CheckFits(bytes));
  {
    const std::lock_guard lock(mutex_);
    const uint64_t held = ReadStatistics().held_bytes;
    STOWAGE_ASSIGN_OR_RETURN(const bool done,
                             held >= bytes ? true : Reserve(bytes - held));
    if (done) {
      preallocated_ = std::max(preallocated_, bytes);
      return absl::OkStatus();
    }
  }
  return OutOfMemoryError(bytes);
}

absl::Status Pool::Trim() {
  if (inherited()) return InheritedError();
  SweepGraveyard();
  std::unique_lock lock(mutex_);
  return TrimLocked(lock);
}

absl::Status Pool::Compact(Arena& arena, Copy copy, ListMovable movable) {
  if (inherited()) return InheritedError();
  SweepGraveyard();
  std::unique_lock lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(TrimLocked(lock));
  // One round cannot use the holes that its own moves leave.
  for (bool worthwhile = true; worthwhile;) {
    const uint64_t before = ReadStatistics().held_bytes;
    {
      const std::lock_guard arena_lock(arena.lock());
      STOWAGE_RETURN_IF_ERROR(Pack(arena, copy, movable()));
    }
    STOWAGE_RETURN_IF_ERROR(TrimLocked(lock));
    const Statistics now = ReadStatistics();
    worthwhile = now.held_bytes < before - before / 64 &&
                 now.held_bytes > now.live_bytes + now.live_bytes / 32;
  }
  return absl::OkStatus();
}

absl::Status Pool::TrimLocked(std::unique_lock<std::mutex>& lock) {
  if (broker_ != nullptr) {
    lock.unlock();
    const absl::Status status = broker_->Trim();
    lock.lock();
    STOWAGE_RETURN_IF_ERROR(status);
  }
  for (const Member& member : members_) {
    const std::lock_guard arena_lock(member.arena->lock());
    if (!member.closed) PrepareForTrim(*member.arena);
  }
  STOWAGE_RETURN_IF_ERROR(Drain(lock));
  Reclaim(nullptr, Effort::kCalm);
  seen_peak_ = peak_.peak();
  demand_ = peak_.live();
  preallocated_ = 0;
  // What the streams did before a trim says little about the job after it.
  for (const Member& member : members_) {
    const std::lock_guard arena_lock(member.arena->lock());
    LimitTail(*member.arena);
    if (members_.size() > 1) member.arena->clock().ExpectToBeWanted();
  }
  return ReleaseSettled();
}

void Pool::SetOutOfMemoryHandler(OutOfMemoryHandler handler) {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  handler_.swap(handler);
}

Statistics Pool::statistics() {
  if (inherited()) return {};
  SweepGraveyard();
  const std::lock_guard lock(mutex_);
  Reclaim(nullptr, Effort::kCalm);
  return ReadStatistics();
}

Statistics Pool::ReadStatistics() {
  Statistics statistics{.allocations = departed_allocations_};
  for (const Member& member : members_) {
    if (member.arena == stock_) continue;
    // Its thread may be at work, so the three may be a moment apart.
    const Usage& usage = member.arena->usage();
    const uint64_t live = usage.live.get();
    const uint64_t requested = std::max(live, usage.requested.get());
    statistics.live_bytes += live;
    statistics.pending_bytes += requested - live;
    statistics.padding_bytes += std::max(requested, usage.padded()) - requested;
    statistics.allocations += usage.allocations.get();
  }
  statistics.peak_live_bytes = std::max(peak_.peak(), statistics.live_bytes);
  ReadHeld(statistics);
  return statistics;
}

void Pool::ResetPeaks() {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  if (peak_.peak() != seen_peak_) demand_ = std::max(demand_, peak_.peak());
  peak_.ResetPeak();
  seen_peak_ = peak_.peak();
  ResetPeakHeld();
}

}  // namespace stowage
