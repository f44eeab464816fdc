// The ledger's part in buffers that grow, sleep or move.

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

StorageHandle Ledger::AdoptLent(Allocation allocation, bool may_sleep) {
  allocation.tag = may_sleep ? kMaySleep : 0;
  const BiasedLock::Guard guard(arena_->lock());
  return {Issue(allocation), 0, allocation.size};
}

bool Ledger::IsAsleep(const Allocation& allocation) {
  return (allocation.tag & kMaySleep) != 0 &&
         AnnexOf(*arena_, allocation)->asleep();
}

absl::Status Ledger::CheckAwake(StorageId id, const Arena& arena,
                                const Allocation& allocation) {
  const Annex* annex = AnnexOf(arena, allocation);
  if (annex == nullptr || !annex->asleep()) return absl::OkStatus();
  return annex->AsleepError(absl::StrFormat("cannot use buffer %#x", id.value));
}

absl::StatusOr<bool> Ledger::Resize(StorageId id, uint64_t size) {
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
  const bool shrunk = size < allocation->size;
  arena_->Resize(*allocation, size);
  if ((allocation->tag & kLeased) != 0) leases_.at(id.value)->SetSize(size);
  return shrunk;
}

bool Ledger::ReleaseTail(StorageId id) {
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
      if (lease.use_count() > 1) return false;
      fences = lease->fences();
    }
    fences.Add(arena_->clock().NextFence());
    // If this fails, the fence gets its event from a later tick.
    arena_->clock().Tick().IgnoreError();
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
