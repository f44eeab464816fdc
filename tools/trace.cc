#include "stowage/tools/trace.h"

namespace stowage {

std::vector<TraceEvent> ClosingFrees(absl::Span<const TraceEvent> events,
                                     uint32_t slots) {
  std::vector<const TraceEvent*> latest(slots);
  for (const TraceEvent& event : events) latest[event.slot] = &event;
  std::vector<TraceEvent> frees;
  for (const TraceEvent* event : latest) {
    if (event != nullptr && !event->is_free) {
      frees.push_back(TraceEvent::Free(event->slot, event->stream));
    }
  }
  return frees;
}

}  // namespace stowage
