#include "stowage/runtime/pool/usage.h"

#include <algorithm>

namespace stowage {

void PeakTracker::Add(Usage& usage) {
  const std::lock_guard lock(mutex_);
  usages_.push_back(&usage);
}

void PeakTracker::Remove(Usage& usage) {
  const std::lock_guard lock(mutex_);
  std::erase(usages_, &usage);
}

void PeakTracker::Raise(Usage& caller) {
  const std::lock_guard lock(mutex_);
  // A deal disturbs every arena, so most calls make do with what it left.
  const uint64_t live = caller.live.get();
  if (live > caller.ceiling.get() + undealt_) DealCeilings();
  const uint64_t room = caller.ceiling.get() + undealt_ - live;
  const uint64_t ceiling =
      std::max(caller.ceiling.get(), live + room / (2 * usages_.size()));
  undealt_ -= ceiling - caller.ceiling.get();
  caller.ceiling.Set(ceiling);
}

uint64_t PeakTracker::live() {
  const std::lock_guard lock(mutex_);
  return SumLive();
}

uint64_t PeakTracker::peak() {
  const std::lock_guard lock(mutex_);
  return peak_;
}

void PeakTracker::ResetPeak() {
  const std::lock_guard lock(mutex_);
  peak_ = 0;
  DealCeilings();
}

uint64_t PeakTracker::SumLive() const {
  uint64_t sum = 0;
  for (const Usage* usage : usages_) sum += usage->live.get();
  return sum;
}

void PeakTracker::DealCeilings() {
  uint64_t live = 0;
  for (Usage* usage : usages_) {
    usage->ceiling.Set(usage->live.get());
    live += usage->ceiling.get();
  }
  peak_ = std::max(peak_, live);
  undealt_ = peak_ - live;
}

}  // namespace stowage
