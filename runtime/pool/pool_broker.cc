// What a pool does for its Broker.

#include <mutex>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

std::shared_ptr<Arena> Pool::OpenStock(std::shared_ptr<Stream> stream) {
  stock_ = std::make_shared<Arena>(std::move(stream), Reach::kAlways,
                                   kMinAlignment, stock_peak_);
  stock_peak_.Add(stock_->usage());
  members_.push_back({stock_});
  return stock_;
}

absl::StatusOr<std::optional<Allocation>> Pool::TryAllocateStock(
    uint64_t size) {
  return Climb(*stock_, nullptr, size);
}

void Pool::Collect(const Arena& caller) {
  const std::lock_guard lock(mutex_);
  Reclaim(&caller, Effort::kCalm);
}

absl::Status Pool::CollectAfterDrain() {
  SweepGraveyard();
  std::unique_lock lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(Drain(lock));
  Reclaim(nullptr, Effort::kCalm);
  return absl::OkStatus();
}

void Pool::HurryToBroker(Arena& arena) {
  if (broker_ == nullptr) return;
  const auto upkeep = [&] {
    const std::lock_guard lock(arena.lock());
    if (arena.NeedsUpkeep()) Upkeep(arena).IgnoreError();
  };
  // Collect would tick for a buffer that is already back in its arena.
  upkeep();
  Collect(arena);
  upkeep();
}

void Pool::DropBroker() {
  Broker* broker = broker_.release();
  // A forked child must make none of the calls that its destructor would.
  if (!inherited()) delete broker;
}

}  // namespace stowage
