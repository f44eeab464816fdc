// A snapshot in the form of torch.cuda.memory._snapshot().

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "stowage/runtime/tracking/snapshot.h"

namespace stowage {
namespace {

using nlohmann::json;

std::string Dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// Innermost first, as in a stack trace.
json FramesOf(const std::string& label) {
  json frames = json::array();
  for (const absl::string_view name :
       absl::StrSplit(label, '/', absl::SkipEmpty())) {
    frames.push_back(
        {{"filename", "scope"}, {"line", 0}, {"name", std::string(name)}});
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

// Lists are written item by item: as one tree, a million buffers would take a
// gigabyte.
void AppendItem(std::string& list, const std::string& item) {
  absl::StrAppend(&list, list.empty() ? "" : ",", item);
}

// The text of `object` with one more member, a list of `items`.
std::string WithList(const json& object, const char* name,
                     const std::string& items) {
  std::string text = Dump(object);
  text.pop_back();
  return absl::StrCat(text, ",\"", name, "\":[", items, "]}");
}

}  // namespace

std::string PyTorchJson(const Snapshot& snapshot) {
  std::string segments;
  // A snapshot has no history, but the viewer steps through one. So
  // each segment and buffer is shown arriving, in order of address.
  std::string trace;
  for (const Segment& segment : SegmentsOf(snapshot)) {
    const auto add_to_trace = [&](const char* action, uint64_t address,
                                  uint64_t size, const json& frames) {
      AppendItem(trace, Dump({{"action", action},
                              {"addr", address},
                              {"size", size},
                              {"stream", segment.stream},
                              {"frames", frames},
                              {"time_us", 0}}));
    };
    add_to_trace("segment_alloc", segment.address, segment.size, json::array());
    std::string blocks;
    uint64_t allocated = 0;
    uint64_t requested = 0;
    for (const Segment::Block& block : segment.blocks) {
      const Snapshot::Buffer* buffer = block.buffer;
      const json frames = FramesOf(buffer != nullptr ? buffer->label : "");
      AppendItem(
          blocks,
          Dump({{"address", block.address},
                {"size", block.size},
                {"requested_size", buffer != nullptr ? buffer->size : 0},
                {"state", buffer != nullptr ? "active_allocated" : "inactive"},
                {"frames", frames}}));
      if (buffer == nullptr) continue;
      add_to_trace("alloc", block.address, buffer->size, frames);
      allocated += block.size;
      requested += buffer->size;
    }
    AppendItem(segments, WithList({{"device", snapshot.device},
                                   {"address", segment.address},
                                   {"total_size", segment.size},
                                   {"stream", segment.stream},
                                   {"segment_type", "large"},
                                   {"segment_pool_id", {0, 0}},
                                   {"allocated_size", allocated},
                                   {"active_size", allocated},
                                   {"requested_size", requested},
                                   {"frames", json::array()}},
                                  "blocks", blocks));
  }
  std::string text =
      absl::StrCat("{\"segments\":[", segments, "],", "\"device_traces\":[");
  for (int device = 0; device < snapshot.device; ++device) text += "[],";
  absl::StrAppend(&text, "[", trace, "]]}\n");
  return text;
}

}  // namespace stowage
