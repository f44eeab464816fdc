#include "stowage/runtime/pool/fence.h"

#include <algorithm>
#include <bit>

namespace stowage {

std::shared_ptr<Event> PassedEvent() {
  class AlwaysPassed final : public Event {
    bool Passed() override { return true; }
  };
  static auto* const event = new AlwaysPassed;
  return {std::shared_ptr<Event>(), event};
}

void FenceSet::Add(FencePtr fence) {
  for (FencePtr& known : fences_) {
    if (known->stream_key() == fence->stream_key()) {
      known = std::move(fence);
      return;
    }
  }
  // A long-lived buffer must not keep an event of every stream that used it.
  if (fences_.size() >= kFewFences && std::has_single_bit(fences_.size())) {
    const auto passed = std::ranges::remove_if(fences_, &Fence::Passed);
    fences_.erase(passed.begin(), passed.end());
  }
  fences_.push_back(std::move(fence));
}

FencePtr FenceSet::Unpassed() {
  while (!fences_.empty() && fences_.back()->Passed()) fences_.pop_back();
  return fences_.empty() ? nullptr : fences_.back();
}

}  // namespace stowage
