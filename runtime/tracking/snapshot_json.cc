// A snapshot in the form of torch.cuda.memory._snapshot().
//
// A tree of JSON values would take a kilobyte and microseconds for each buffer.
// So fixed keys and numbers are appended as text, and only the users' own words
// go through the JSON library, once for each label.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "stowage/runtime/tracking/snapshot.h"

namespace stowage {
namespace {

// A little more than the block and the event of a buffer with no label.
constexpr size_t kBytesPerBuffer = 224;

// The items of a stack trace, innermost first.
std::string FramesIn(absl::string_view label) {
  using nlohmann::json;
  std::vector<std::string> names =
      absl::StrSplit(label, '/', absl::SkipEmpty());
  std::ranges::reverse(names);
  return absl::StrJoin(names, ",", [](std::string* out, const auto& name) {
    absl::StrAppend(
        out, R"({"filename":"scope","line":0,"name":)",
        json(name).dump(-1, ' ', false, json::error_handler_t::replace), "}");
  });
}

class Writer {
 public:
  explicit Writer(const Snapshot& snapshot) : snapshot_(snapshot) {}

  std::string Write() && {
    size_t bytes = 0;
    for (const Snapshot::Buffer& buffer : snapshot_.buffers) {
      bytes += kBytesPerBuffer + 2 * FramesOf(&buffer).size();
    }
    text_.reserve(bytes);

    const std::vector<Segment> segments = SegmentsOf(snapshot_);
    text_ += R"({"segments":[)";
    for (const Segment& segment : segments) AddSegment(segment);
    text_ += R"(],"device_traces":[)";
    for (int device = 0; device < snapshot_.device; ++device) AddItem("[]");
    AddItem("[");
    for (const Segment& segment : segments) AddHistory(segment);
    text_ += "]]}\n";
    return std::move(text_);
  }

 private:
  // Begins the next item of the list that is open.
  template <typename... Parts>
  void AddItem(const Parts&... parts) {
    if (text_.back() != '[') text_ += ',';
    absl::StrAppend(&text_, parts...);
  }

  void AddSegment(const Segment& segment) {
    AddItem(R"({"device":)", snapshot_.device, R"(,"address":)",
            segment.address, R"(,"total_size":)", segment.size, R"(,"stream":)",
            segment.stream, R"(,"segment_type":"large")",
            R"(,"segment_pool_id":[0,0],"frames":[],"blocks":[)");
    uint64_t allocated = 0;
    uint64_t requested = 0;
    for (const Segment::Block& block : segment.blocks) {
      const bool live = block.buffer != nullptr;
      const uint64_t size = live ? block.buffer->size : 0;
      AddItem(R"({"address":)", block.address, R"(,"size":)", block.size,
              R"(,"requested_size":)", size, R"(,"state":")",
              live ? "active_allocated" : "inactive", R"(","frames":[)",
              FramesOf(block.buffer), "]}");
      allocated += live ? block.size : 0;
      requested += size;
    }
    absl::StrAppend(&text_, R"(],"allocated_size":)", allocated,
                    R"(,"active_size":)", allocated, R"(,"requested_size":)",
                    requested, "}");
  }

  // A snapshot has no history, but the viewer steps through one. So each
  // segment and buffer is shown arriving, in order of address.
  void AddHistory(const Segment& segment) {
    const auto add = [&](absl::string_view action, uint64_t address,
                         uint64_t size, absl::string_view frames) {
      AddItem(R"({"action":")", action, R"(","addr":)", address, R"(,"size":)",
              size, R"(,"stream":)", segment.stream,
              R"(,"time_us":0,"frames":[)", frames, "]}");
    };
    add("segment_alloc", segment.address, segment.size, "");
    for (const Segment::Block& block : segment.blocks) {
      if (block.buffer == nullptr) continue;
      add("alloc", block.address, block.buffer->size, FramesOf(block.buffer));
    }
  }

  // Good until the next call.
  absl::string_view FramesOf(const Snapshot::Buffer* buffer) {
    if (buffer == nullptr || buffer->label.empty()) return "";
    const auto [entry, is_new] = frames_.try_emplace(buffer->label);
    if (is_new) entry->second = FramesIn(buffer->label);
    return entry->second;
  }

  const Snapshot& snapshot_;
  absl::flat_hash_map<absl::string_view, std::string> frames_;
  std::string text_;
};

}  // namespace

std::string PyTorchJson(const Snapshot& snapshot) {
  return Writer(snapshot).Write();
}

}  // namespace stowage
