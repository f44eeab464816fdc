#include "stowage/runtime/pool/fence.h"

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
  fences_.push_back(std::move(fence));
}

FencePtr FenceSet::Unpassed() {
  while (!fences_.empty() && fences_.back()->Passed()) fences_.pop_back();
  return fences_.empty() ? nullptr : fences_.back();
}

}  // namespace stowage
