// The ledger's part in buffers that grow, sleep or move.

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/annex.h"

namespace stowage {
namespace {

Annex* AnnexOf(const Arena& arena, const Allocation& allocation) {
  if (allocation.block != kNoBlock) return nullptr;
  Lender* lender = arena.LenderOf(allocation.address);
  return lender != nullptr ? lender->AsAnnex() : nullptr;
}

}  // namespace

StorageHandle Ledger::IssueLent(Allocation allocation, bool may_sleep) {
  allocation.tag = may_sleep ? kMaySleep : 0;
  const BiasedLock::Guard guard(arena_->lock());
  return {Issue(allocation), 0, allocation.size};
}

bool Ledger::IsAsleep(const Allocation& allocation) {
  return (allocation.tag & kMaySleep) != 0 &&
         AnnexOf(*arena_, allocation)->asleep();
}

absl::Status Ledger::CheckAwake(StorageId id, const Allocation& allocation) {
  if (!IsAsleep(allocation)) return absl::OkStatus();
  return AnnexOf(*arena_, allocation)
      ->CheckAwake(absl::StrFormat("cannot use buffer %#x", id.value));
}

absl::Status Ledger::Resize(StorageId id, uint64_t size) {
  Annex* annex = nullptr;
  uint64_t address = 0;
  {
    const BiasedLock::Guard guard(arena_->lock());
    if (!guard.held()) return InheritedError();
    STOWAGE_ASSIGN_OR_RETURN(const Allocation* allocation, FindChecked({id}));
    annex = AnnexOf(*arena_, *allocation);
    address = allocation->address;
  }
  if (annex == nullptr) {
    return MakeError(
        ErrorKind::kOutOfRange,
        absl::StrFormat("cannot resize buffer %#x: it was allocated without a "
                        "max_size",
                        id.value));
  }
  STOWAGE_RETURN_IF_ERROR(annex->Resize(address, size));
  const BiasedLock::Guard guard(arena_->lock());
  STOWAGE_ASSIGN_OR_RETURN(Allocation * allocation, FindChecked({id}));
  if (size < allocation->size) tails_[id].generation = next_generation_;
  arena_->Resize(*allocation, size);
  if ((allocation->tag & kLeased) != 0) leases_.at(id.value)->SetSize(size);
  return absl::OkStatus();
}

bool Ledger::HasTailToRelease() const {
  return std::ranges::any_of(tails_, [](const auto& tail) {
    return tail.second.lease.use_count() <= 1;
  });
}

void Ledger::ReleaseTails(const FencePtr& fence) {
  absl::erase_if(tails_, [&](auto& tail) {
    return tail.second.lease.use_count() <= 1 &&
           ReleaseTail(tail.first, tail.second, fence);
  });
  if (shortened_.size() <= 2 * kBindingRingSize) return;
  const BiasedLock::Guard guard(arena_->lock());
  absl::erase_if(shortened_, [&](const auto& entry) {
    return next_generation_ - entry.second >= kBindingRingSize;
  });
}

bool Ledger::ReleaseTail(StorageId id, Tail& tail, const FencePtr& fence) {
  Annex* annex = nullptr;
  uint64_t address = 0;
  FenceSet fences;
  {
    const BiasedLock::Guard guard(arena_->lock());
    const Allocation* allocation = buffers_.Find(id.value);
    if (allocation == nullptr) return true;
    if ((allocation->tag & kLeased) != 0) {
      // A new holder would need this lock, and sees only the present size.
      const std::shared_ptr<Lease>& lease = leases_.at(id.value);
      tail.lease = lease;
      if (lease.use_count() > 1) return false;
      fences = lease->fences();
    }
    fences.Add(fence);
    // Only a buffer with a binding from before the shrink needs an entry.
    if ((allocation->tag & kResolved) != 0) shortened_[id] = tail.generation;
    annex = AnnexOf(*arena_, *allocation);
    address = allocation->address;
  }
  annex->Shorten(address, std::move(fences));
  return true;
}

absl::Status Ledger::Compact(Pool::Copy copy) {
  return pool_->Compact(*arena_, copy, [this] {
    next_generation_ += kBindingRingSize;
    std::vector<Allocation*> movable;
    buffers_.ForEach([&](uint64_t, Allocation& allocation) {
      if (allocation.block != kNoBlock && (allocation.tag & kLeased) == 0) {
        movable.push_back(&allocation);
      }
    });
    return movable;
  });
}

}  // namespace stowage
