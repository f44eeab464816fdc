#include "stowage/tools/trace_reader.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/failure.h"
#include "stowage/tools/line_reader.h"
#include "stowage/tools/log_row.h"

namespace stowage {
namespace {

// Pairs each free with its allocation, and numbers the buffers and streams.
class TraceBuilder {
 public:
  absl::Status Add(const LogRow& row) {
    if (row.action == LogRow::Action::kFree) {
      return row.pointer ? Free(row) : absl::OkStatus();
    }
    if (row.action == LogRow::Action::kAllocateFailure ||
        (!row.pointer && row.size != 0)) {
      ++trace_.failed_allocations;
      return absl::OkStatus();
    }
    return Allocate(row);
  }

  absl::StatusOr<Trace> Finish() && {
    if (trace_.allocations == 0) {
      return MakeError(ErrorKind::kInvalidArgument,
                       "the log holds no successful allocation");
    }
    for (const TraceEvent& event : ClosingFrees(trace_.events, trace_.slots)) {
      trace_.events.push_back(event);
      ++trace_.closing_frees;
    }
    trace_.streams = streams_.size();
    return std::move(trace_);
  }

 private:
  struct Buffer {
    uint64_t size;
    uint32_t slot;
    uint32_t stream;
  };

  absl::Status Allocate(const LogRow& row) {
    const Buffer buffer = {
        .size = row.size, .slot = TakeSlot(), .stream = StreamOf(row)};
    if (row.pointer && !live_.emplace(*row.pointer, buffer).second) {
      return BadPointer(row, "is allocated again before it is freed");
    }
    if (__builtin_add_overflow(live_bytes_, row.size, &live_bytes_)) {
      return MakeError(ErrorKind::kInvalidArgument,
                       "the live buffers add up to 2^64 bytes or more");
    }
    trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
    ++trace_.allocations;
    if (!row.label.empty()) LabelNextEvent(row.label);
    trace_.events.push_back(
        TraceEvent::Allocate(buffer.slot, buffer.stream, row.size));
    if (!row.pointer) Release(buffer);
    return absl::OkStatus();
  }

  absl::Status Free(const LogRow& row) {
    const auto entry = live_.extract(*row.pointer);
    if (entry.empty()) return BadPointer(row, "is freed but is not allocated");
    Release(entry.mapped());
    return absl::OkStatus();
  }

  void Release(const Buffer& buffer) {
    live_bytes_ -= buffer.size;
    free_slots_.push_back(buffer.slot);
    trace_.events.push_back(TraceEvent::Free(buffer.slot, buffer.stream));
  }

  void LabelNextEvent(absl::string_view cell) {
    const auto [entry, is_new] =
        labels_.try_emplace(cell, trace_.labels.size());
    if (is_new) trace_.labels.push_back(LabelIn(cell));
    trace_.event_labels.resize(trace_.events.size());
    trace_.event_labels.push_back(entry->second);
  }

  uint32_t TakeSlot() {
    if (free_slots_.empty()) return trace_.slots++;
    const uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  uint32_t StreamOf(const LogRow& row) {
    if (row.stream != last_stream_name_) {
      last_stream_name_ = std::string(row.stream);
      last_stream_ =
          streams_
              .try_emplace(absl::AsciiStrToLower(row.stream), streams_.size())
              .first->second;
    }
    return last_stream_;
  }

  static absl::Status BadPointer(const LogRow& row, const char* fault) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrFormat("pointer %#x %s; are rows missing, "
                                     "repeated or sorted out of order?",
                                     *row.pointer, fault));
  }

  Trace trace_;
  absl::flat_hash_map<uint64_t, Buffer> live_;
  uint64_t live_bytes_ = 0;
  std::vector<uint32_t> free_slots_;
  absl::flat_hash_map<std::string, uint32_t> streams_;
  // No row has an empty name.
  std::string last_stream_name_;
  uint32_t last_stream_ = 0;
  absl::flat_hash_map<std::string, uint32_t> labels_;
};

absl::StatusOr<Trace> Read(const std::string& path,
                           absl::FunctionRef<void(double)> on_progress) {
  LogRowParser parser;
  TraceBuilder builder;
  const auto on_line = [&](absl::string_view line) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const std::optional<LogRow> row,
                             parser.Parse(line));
    return row ? builder.Add(*row) : absl::OkStatus();
  };
  STOWAGE_RETURN_IF_ERROR(ForEachLine(path, on_line, on_progress));
  STOWAGE_RETURN_IF_ERROR(parser.Finish());
  return std::move(builder).Finish();
}

}  // namespace

absl::StatusOr<Trace> ReadTrace(
    const std::string& path,
    absl::FunctionRef<void(double fraction)> on_progress) {
  absl::StatusOr<Trace> trace = Read(path, on_progress);
  if (trace.ok()) return trace;
  return Reworded(absl::StrCat(path, ": "), trace.status());
}

}  // namespace stowage
