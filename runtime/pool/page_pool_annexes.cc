// How a PagePool shares the device and its limit with its annexes.

#include <algorithm>
#include <memory>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/annex.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {

Annex& PagePool::OpenAnnex(Annex::Use use, std::string label) {
  const std::lock_guard lock(mutex());
  return *annexes_.emplace_back(
      std::make_unique<Annex>(*this, use, std::move(label)));
}

uint64_t PagePool::Held() const {
  uint64_t held = pages_.held();
  for (const auto& annex : annexes_) held += annex->pages().held();
  return held;
}

uint64_t PagePool::Budgeted() const {
  uint64_t size = pages_.held();
  for (const auto& annex : annexes_) size += annex->nominal_size();
  return size;
}

void PagePool::CollectLent(const FencePtr& drain) {
  std::erase_if(annexes_, [&](const auto& annex) {
    annex->Collect(drain);
    return annex->IsFinished();
  });
}

absl::Status PagePool::GrowApart(
    uint64_t size, absl::FunctionRef<absl::StatusOr<bool>()> attempt) {
  if (inherited()) return InheritedError();
  return RetryWithHandler(size, [&]() -> absl::StatusOr<bool> {
    std::unique_lock lock(mutex());
    STOWAGE_RETURN_IF_ERROR(DrainIfMuchIsStranded(lock));
    Reclaim(nullptr, Effort::kCalm);
    STOWAGE_RETURN_IF_ERROR(MakeWayFor(size));
    STOWAGE_ASSIGN_OR_RETURN(const bool done, attempt());
    if (done) return true;
    STOWAGE_RETURN_IF_ERROR(TrimLocked(lock));
    return attempt();
  });
}

// An annex cannot use the heaps' free pages, so they go back to the driver in
// exchange. Some slack keeps a steady job from trading pages at every step.
absl::Status PagePool::MakeWayFor(uint64_t size) {
  const uint64_t wanted = DemandWith(size);
  if (Budgeted() + size <= AnnexBudget(wanted) ||
      pages_.held() <= preallocated()) {
    return absl::OkStatus();
  }
  Harvest(nullptr, nullptr, Effort::kCalm, kGranule, [] { return true; });
  return ReleaseSettled(std::min(Budgeted() + size - Budget(wanted),
                                 pages_.held() - preallocated()));
}

}  // namespace stowage
