#include "stowage/tools/profile.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/failure.h"
#include "stowage/tools/open_storages.h"
#include "stowage/tools/trace_player.h"

namespace stowage {
namespace {

constexpr size_t kNotLive = std::numeric_limits<size_t>::max();

class Profiler {
 public:
  Profiler(const Trace& trace, const Storages<SystemStorage>& storages)
      : trace_(trace),
        pool_(storages.front()->pool()),
        player_(NewHandlePlayer(storages, trace.slots)),
        births_(trace.slots, kNotLive) {}

  // Plays the events from the last interval's end up to `end`.
  absl::Status PlayInterval(size_t end) {
    Profile::Interval interval{.last_request = end, .least_live = UINT64_MAX};
    for (size_t index = player_->played(); index < end; ++index) {
      STOWAGE_RETURN_IF_ERROR(Play(index));
      interval.least_live = std::min(interval.least_live, live_);
      interval.most_live = std::max(interval.most_live, live_);
    }
    // Nothing trims the pool, so this is the interval's highest too.
    interval.held = pool_.statistics().held_bytes;
    profile_.timeline.push_back(interval);
    return absl::OkStatus();
  }

  absl::StatusOr<Profile> Finish() && {
    STOWAGE_ASSIGN_OR_RETURN(profile_.at_end, LabelledSnapshot());
    return std::move(profile_);
  }

 private:
  absl::Status Play(size_t index) {
    const TraceEvent& event = trace_.events[index];
    if (const absl::Status status = player_->Play({&event, 1}); !status.ok()) {
      return Reworded(absl::StrCat("request ", index + 1, " failed: "), status);
    }
    if (event.is_free) {
      NoteFree(std::exchange(births_[event.slot], kNotLive), index);
      return absl::OkStatus();
    }
    NoteAllocation(index);
    if (live_ == trace_.peak_live_bytes && profile_.peak_request == 0) {
      profile_.peak_request = index + 1;
      STOWAGE_ASSIGN_OR_RETURN(profile_.at_peak, LabelledSnapshot());
    }
    return absl::OkStatus();
  }

  void NoteAllocation(size_t index) {
    const TraceEvent& event = trace_.events[index];
    births_[event.slot] = index;
    live_ += event.size;
    std::vector<Profile::Lifetime>& largest = profile_.largest;
    if (largest.size() == Profile::kMostLargest) {
      if (event.size <= largest.back().size) return;
      largest.pop_back();
    }
    largest.insert(
        std::ranges::find_if(
            largest,
            [&](const auto& other) { return other.size < event.size; }),
        {event.size, event.stream, trace_.LabelOf(index), index + 1});
  }

  void NoteFree(size_t birth, size_t index) {
    const uint64_t size = trace_.events[birth].size;
    live_ -= size;
    for (Profile::Lifetime& buffer : profile_.largest) {
      if (buffer.size < size) break;
      if (buffer.allocated == birth + 1) buffer.freed = index + 1;
    }
  }

  absl::StatusOr<Snapshot> LabelledSnapshot() {
    // Addresses and births, of the same buffers and in the same order as a
    // snapshot has them.
    std::vector<std::pair<uint64_t, size_t>> live;
    live.reserve(births_.size());
    for (const size_t birth : births_) {
      if (birth == kNotLive || trace_.events[birth].size == 0) continue;
      STOWAGE_ASSIGN_OR_RETURN(const uint64_t address,
                               player_->Address(trace_.events[birth]));
      live.emplace_back(address, birth);
    }
    std::ranges::sort(live);
    Snapshot snapshot = TakeSnapshot(pool_);
    for (size_t i = 0; i < live.size(); ++i) {
      Snapshot::Buffer& buffer = snapshot.buffers.at(i);
      buffer.stream = trace_.events[live[i].second].stream;
      buffer.label = trace_.LabelOf(live[i].second);
    }
    return snapshot;
  }

  const Trace& trace_;
  MemoryPool& pool_;
  const std::unique_ptr<TracePlayer> player_;
  // For each slot, the index of the event that allocated its buffer.
  std::vector<size_t> births_;
  uint64_t live_ = 0;
  Profile profile_;
};

}  // namespace

absl::StatusOr<Profile> ProfileOf(
    const Trace& trace, absl::FunctionRef<void(double fraction)> on_progress) {
  if (trace.allocations == 0) {
    return MakeError(ErrorKind::kInvalidArgument, "the trace is empty");
  }
  STOWAGE_ASSIGN_OR_RETURN(const auto storages,
                           OpenSimulatedStorages(trace.streams));
  Profiler profiler(trace, storages);
  const size_t requests = trace.events.size() - trace.closing_frees;
  const size_t intervals = std::min(requests, Profile::kMostIntervals);
  for (size_t i = 1; i <= intervals; ++i) {
    STOWAGE_RETURN_IF_ERROR(profiler.PlayInterval(requests * i / intervals));
    on_progress(static_cast<double>(i) / static_cast<double>(intervals));
  }
  return std::move(profiler).Finish();
}

}  // namespace stowage
