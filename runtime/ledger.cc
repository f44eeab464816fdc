#include "stowage/runtime/ledger.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

void Identify(const Arena& arena, const Allocation& allocation, StorageId id) {
  if (Lender* lender = arena.LenderOf(allocation.address)) {
    lender->Identify(allocation.address, id.value);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<Ledger>> Ledger::Open(
    std::shared_ptr<Pool> pool, std::shared_ptr<Stream> stream, Reach reach,
    uint64_t alignment) {
  if (pool->inherited()) return InheritedError();
  STOWAGE_RETURN_IF_ERROR(Pool::CheckAlignment(alignment));
  auto arena = pool->OpenArena(std::move(stream), reach, alignment);
  std::shared_ptr<Ledger> ledger(new Ledger(std::move(pool), std::move(arena)));
  const std::lock_guard lock(ledger->arena_->lock());
  ledger->ClaimIds();
  ledger->arena_->SetLiveLister([self = ledger.get()](Arena::Visitor visit) {
    self->buffers_.ForEach([&](uint64_t, const Allocation& a) { visit(a); });
  });
  return ledger;
}

Ledger::Ledger(std::shared_ptr<Pool> pool, std::shared_ptr<Arena> arena)
    : arena_(std::move(arena)), pool_(std::move(pool)) {
  pending_.Grow();
}

void Ledger::ClaimIds() {
  id_blocks_.push_back(ClaimIdBlock(weak_from_this()));
  next_id_ = id_blocks_.back().value;
}

void Ledger::Close() {
  if (pool_->inherited()) return;
  std::vector<std::shared_ptr<Lease>> still_live;
  {
    const std::lock_guard lock(arena_->lock());
    for (const StorageId first : id_blocks_) AbandonIdBlock(first);
    buffers_.ForEach([&](uint64_t id, const Allocation& allocation) {
      if ((allocation.tag & kLeased) != 0) {
        still_live.push_back(leases_.at(id));
      } else {
        arena_->Kill(allocation);
      }
      ReleaseOrCool({id, allocation});
    });
    buffers_.Clear();
    for (const PendingFree& free : pending_) ReleaseOrCool(free);
    pending_.Clear();
    pool_->RetireCooling(arena_);
  }
  for (auto& lease : still_live) std::exchange(lease, nullptr)->Kill();
  pool_->CloseArena(*arena_);
}

absl::StatusOr<StorageHandle> Ledger::Alloc(uint64_t size) {
  Allocation allocation;
  if (size > 0) {
    STOWAGE_ASSIGN_OR_RETURN(allocation, pool_->Allocate(*arena_, size));
  }
  const BiasedLock::Guard guard(arena_->lock());
  if (!guard.held()) return InheritedError();
  if (size == 0) allocation = arena_->Admit(0, 0, kNoBlock);
  const StorageId id = Issue(allocation);
  if (allocation.block == kNoBlock) Identify(*arena_, allocation, id);
  return StorageHandle{id, 0, size};
}

StorageHandle Ledger::IssueLeased(const std::shared_ptr<Lease>& lease) {
  Allocation allocation = lease->allocation();
  allocation.tag = kLeased;
  StorageId id;
  {
    const BiasedLock::Guard guard(arena_->lock());
    id = Issue(allocation);
    leases_[id.value] = lease;
  }
  if (allocation.block == kNoBlock) {
    const std::lock_guard lock(lease->arena()->lock());
    Identify(*lease->arena(), allocation, id);
  }
  return {id, 0, allocation.size};
}

absl::StatusOr<Allocation*> Ledger::FindChecked(const StorageHandle& handle) {
  Allocation* allocation = buffers_.Find(handle.id.value);
  if (allocation == nullptr) return IdError(handle.id);
  if (!RangeFits(handle.offset, handle.size, allocation->size)) {
    return RangeError(handle.id, handle.offset, handle.size, allocation->size);
  }
  return allocation;
}

absl::StatusOr<StorageResource> Ledger::Get(const StorageHandle& handle) {
  const BiasedLock::Guard guard(arena_->lock());
  if (!guard.held()) return InheritedError();
  STOWAGE_ASSIGN_OR_RETURN(Allocation * allocation, FindChecked(handle));
  STOWAGE_RETURN_IF_ERROR(CheckAwake(handle.id, *allocation));
  return Bind(handle, *allocation);
}

absl::Status Ledger::Dealloc(StorageId id, bool stays_in_graph) {
  std::shared_ptr<Lease> lease;
  {
    const BiasedLock::Guard guard(arena_->lock());
    if (!guard.held()) return absl::OkStatus();
    const bool found = buffers_.TakeIf(id.value, [&](Allocation allocation) {
      if ((allocation.tag & kLeased) != 0) {
        lease = leases_.at(id.value);
      } else {
        arena_->Kill(allocation);
      }
      if (stays_in_graph) allocation.tag |= kStaysInGraph;
      Defer(id.value, allocation);
      return true;
    });
    if (!found) return IdError(id);
  }
  if (lease != nullptr) lease->Kill();
  return absl::OkStatus();
}

void Ledger::Discard(StorageId id) {
  if (!Dealloc(id).ok()) return;
  const BiasedLock::Guard guard(arena_->lock());
  if (!guard.held()) return;
  // Other threads may have freed more in between, or flushed it.
  PendingFree* found = FindPending(id);
  if (found == nullptr) return;
  ReleaseOrCool(*found);
  *found = pending_.Pop();
  heaped_ = std::min<size_t>(heaped_, found - pending_.begin());
}

absl::Status Ledger::Flush() {
  const BiasedLock::Guard guard(arena_->lock());
  if (!guard.held()) return absl::OkStatus();
  ReleasePending();
  return arena_->NeedsUpkeep() ? pool_->Upkeep(*arena_) : absl::OkStatus();
}

void Ledger::MakeRoomToDefer() {
  const size_t size = pending_.size();
  if (size <= kBindingRingSize || !ReleaseOldestPending()) {
    pending_.Grow(std::max(size, kBindingRingSize) + 1);
  }
}

// The ring has fewer slots than there are pending frees, so one of them has no
// binding left, and nothing can still be launched on it.
bool Ledger::ReleaseOldestPending() {
  const auto age = [this](const PendingFree& free) {
    const uint32_t tag = free.allocation.tag;
    if ((tag & kResolved) == 0) return std::numeric_limits<uint32_t>::max();
    constexpr uint32_t kMask = ~uint32_t{0} >> kFlagBits;
    return static_cast<uint32_t>(next_generation_ - (tag >> kFlagBits)) & kMask;
  };
  const auto younger = [&](const PendingFree& a, const PendingFree& b) {
    return age(a) < age(b);
  };
  while (heaped_ < pending_.size()) {
    std::push_heap(pending_.begin(), pending_.begin() + ++heaped_, younger);
  }
  // The count has wrapped round for a binding that only looks young.
  if (age(*pending_.begin()) <= kBindingRingSize) return false;
  std::pop_heap(pending_.begin(), pending_.end(), younger);
  ReleaseOrCool(pending_.Pop());
  --heaped_;
  // No Flush may ever come to empty the log. One that does reports a failure.
  if (arena_->clock().logs_frees() && arena_->NeedsUpkeep()) {
    pool_->Upkeep(*arena_).IgnoreError();
  }
  return true;
}

void Ledger::ReleaseLease(const PendingFree& free) {
  const std::shared_ptr<Lease> lease =
      std::move(leases_.extract(free.id).mapped());
  // Only its own arena knows that this stream's work comes first.
  if ((lease->arena() != arena_ || arena_->cools()) &&
      (free.allocation.tag & kStaysInGraph) == 0) {
    lease->AddFence(arena_->clock().NextFence());
  } else if (lease->arena() == arena_ && lease.use_count() == 1) {
    lease->ReturnIfUnfenced();
  }
}

uint64_t Ledger::NewGeneration() {
  const BiasedLock::Guard guard(arena_->lock());
  return next_generation_++;
}

Ledger::BindingState Ledger::StateOf(const Binding& binding) {
  const BiasedLock::Guard guard(arena_->lock());
  const Allocation* allocation = buffers_.Find(binding.id.value);
  if (allocation == nullptr) {
    if (const PendingFree* free = FindPending(binding.id)) {
      allocation = &free->allocation;
    }
  }
  const auto shortened = shortened_.find(binding.id);
  const bool is_current =
      next_generation_ - binding.generation - 1 < kBindingRingSize &&
      (shortened == shortened_.end() ||
       binding.generation >= shortened->second);
  if (allocation == nullptr) return {is_current};
  return {is_current, true, (allocation->tag & kLent) != 0,
          IsAsleep(*allocation)};
}

std::vector<StorageId> Ledger::LiveIds() {
  const BiasedLock::Guard guard(arena_->lock());
  std::vector<StorageId> ids;
  buffers_.ForEach(
      [&](uint64_t id, const Allocation&) { ids.push_back({id}); });
  return ids;
}

absl::StatusOr<std::shared_ptr<Lease>> Ledger::Share(
    const StorageHandle& handle, Purpose purpose, LeaseMaker make) {
  const BiasedLock::Guard guard(arena_->lock());
  if (!guard.held()) return InheritedError();
  PendingFree* free = purpose == Purpose::kHoldAny || purpose == Purpose::kUse
                          ? FindPending(handle.id)
                          : nullptr;
  Allocation* allocation = free != nullptr ? &free->allocation : nullptr;
  if (allocation == nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(allocation, FindChecked(handle));
  }
  if (purpose == Purpose::kUse || purpose == Purpose::kLend) {
    STOWAGE_RETURN_IF_ERROR(CheckAwake(handle.id, *allocation));
  }
  std::shared_ptr<Lease>& lease = leases_[handle.id.value];
  if (lease == nullptr) lease = make(*allocation);
  allocation->tag |= kLeased | (purpose == Purpose::kLend ? kLent : 0);
  return lease;
}

absl::StatusOr<std::shared_ptr<Lease>> Ledger::Hold(StorageId id) {
  return Share({id}, Purpose::kHoldLive, [&](const Allocation& allocation) {
    return std::make_shared<Lease>(pool_, arena_, allocation, 0);
  });
}

void Ledger::EndLending(StorageId id, absl::FunctionRef<bool()> returned) {
  const BiasedLock::Guard guard(arena_->lock());
  Allocation* allocation = buffers_.Find(id.value);
  if (allocation != nullptr && returned()) allocation->tag &= ~kLent;
}

Ledger::PendingFree* Ledger::FindPending(StorageId id) {
  for (PendingFree* free = pending_.end(); free != pending_.begin();) {
    if ((--free)->id == id.value) return free;
  }
  return nullptr;
}

absl::Status Ledger::IdError(StorageId id) {
  const auto error = [&](ErrorKind kind, const char* what) {
    return MakeError(kind, absl::StrFormat("buffer %#x %s", id.value, what));
  };
  const IdOrigin origin = OriginOf(id);
  const bool mine = origin.owner.get() == this;
  if (!origin.claimed || (mine && id.value >= next_id_)) {
    return error(ErrorKind::kNeverIssued, "was never issued");
  }
  if (!mine) {
    return error(ErrorKind::kForeignId,
                 origin.owner ? "belongs to another storage"
                              : "belongs to another storage, now destroyed");
  }
  if (FindPending(id) != nullptr) {
    return error(
        ErrorKind::kPendingFree,
        "was already deallocated, and is pending until the next Flush");
  }
  return error(ErrorKind::kFreed, "was already deallocated and freed");
}

}  // namespace stowage
