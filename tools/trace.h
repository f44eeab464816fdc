// A job's allocations and frees, in the form that is cheapest to replay.

#ifndef STOWAGE_TOOLS_TRACE_H_
#define STOWAGE_TOOLS_TRACE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"

namespace stowage {

struct TraceEvent {
  static TraceEvent Allocate(uint32_t slot, uint32_t stream, uint64_t size) {
    return {.size = size, .slot = slot, .stream = stream, .is_free = false};
  }
  static TraceEvent Free(uint32_t slot, uint32_t stream) {
    return {.size = 0, .slot = slot, .stream = stream, .is_free = true};
  }

  friend bool operator==(const TraceEvent&, const TraceEvent&) = default;

  // Zero in a free.
  uint64_t size;
  // Names the buffer while it lives. Slots are reused, so that a table of them
  // is as small as the most buffers that are live at once.
  uint32_t slot;
  // Streams are numbered from 0, in order of first use.
  uint32_t stream : 31;
  bool is_free : 1;
};
static_assert(sizeof(TraceEvent) == 16);

struct Trace {
  // Ends with a free for each buffer that the job left live, so it can repeat.
  std::vector<TraceEvent> events;
  uint32_t slots = 0;
  uint32_t streams = 0;
  uint64_t allocations = 0;
  // Requests that failed in the recorded job. They are not among the events.
  uint64_t failed_allocations = 0;
  uint64_t peak_live_bytes = 0;
  // How many of the last events are not the job's own.
  uint64_t closing_frees = 0;

  // Each label once, the empty one first.
  std::vector<std::string> labels = {""};
  // An index into `labels` for each event, up to the last that has a label.
  std::vector<uint32_t> event_labels;

  const std::string& LabelOf(size_t event) const {
    return labels[event < event_labels.size() ? event_labels[event] : 0];
  }
};

// A free, on its own stream, for each buffer that is live after `events`.
std::vector<TraceEvent> ClosingFrees(absl::Span<const TraceEvent> events,
                                     uint32_t slots);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_TRACE_H_
