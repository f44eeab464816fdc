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
  DealCeilings(&caller);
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
  DealCeilings(nullptr);
}

uint64_t PeakTracker::SumLive() const {
  uint64_t sum = 0;
  for (const Usage* usage : usages_) sum += usage->live.get();
  return sum;
}

void PeakTracker::DealCeilings(Usage* caller) {
  const uint64_t live = SumLive();
  peak_ = std::max(peak_, live);
  // Half of the room goes to the arena that is growing, half to all alike.
  const uint64_t half = (peak_ - live) / 2;
  for (Usage* usage : usages_) {
    usage->ceiling.Set(usage->live.get() + half / usages_.size() +
                       (usage == caller ? half : 0));
  }
}

}  // namespace stowage
