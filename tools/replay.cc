#include "stowage/tools/replay.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/cuda_streams.h"
#include "stowage/tools/failure.h"
#include "stowage/tools/open_storages.h"
#include "stowage/tools/timing.h"
#include "stowage/tools/trace_player.h"

namespace stowage {
namespace {

constexpr size_t kEventsBetweenProgress = 1 << 16;

absl::Status FailedAt(const Trace& trace, uint64_t played,
                      const absl::Status& status) {
  const size_t index = played % trace.events.size();
  if (trace.events[index].is_free) return status;
  const auto earlier =
      std::count_if(trace.events.begin(), trace.events.begin() + index,
                    [](const TraceEvent& event) { return !event.is_free; });
  return Reworded(
      absl::StrFormat("allocation %d of %d failed in pass %d: ", earlier + 1,
                      trace.allocations, played / trace.events.size() + 1),
      status);
}

template <typename Storage>
absl::StatusOr<ReplayReport> ReplayOn(
    const absl::StatusOr<Storages<Storage>>& storages, const Trace& trace,
    uint64_t limit, absl::FunctionRef<void(double)> on_progress) {
  STOWAGE_RETURN_IF_ERROR(storages.status());
  MemoryPool& pool = storages->front()->pool();
  STOWAGE_RETURN_IF_ERROR(pool.SetLimit(limit));
  const std::unique_ptr<TracePlayer> player =
      NewHandlePlayer(*storages, trace.slots);
  const absl::Span<const TraceEvent> events = trace.events;

  ReplayReport report;
  std::vector<double> warm_passes;
  for (int pass = 0; pass < kReplayPasses; ++pass) {
    double nanoseconds = 0;
    for (size_t i = 0; i < events.size(); i += kEventsBetweenProgress) {
      const Stopwatch watch;
      const absl::Status status =
          player->Play(events.subspan(i, kEventsBetweenProgress));
      nanoseconds += watch.nanoseconds();
      if (!status.ok()) return FailedAt(trace, player->played(), status);
      on_progress(static_cast<double>(player->played()) /
                  (kReplayPasses * events.size()));
    }
    if (pass == 0) {
      report.cold_ns_per_pair = nanoseconds / trace.allocations;
      report.first_pass = pool.statistics();
    } else {
      warm_passes.push_back(nanoseconds / trace.allocations);
    }
  }
  report.ns_per_pair = Median(warm_passes);
  report.all_passes = pool.statistics();
  return report;
}

}  // namespace

absl::StatusOr<ReplayReport> Replay(
    const Trace& trace, const ReplayOptions& options,
    absl::FunctionRef<void(double fraction)> on_progress) {
  if (trace.allocations == 0) {
    return MakeError(ErrorKind::kInvalidArgument, "the trace is empty");
  }
  if (options.backend == ReplayOptions::Backend::kHost) {
    return ReplayOn(OpenSimulatedStorages(trace.streams), trace, options.limit,
                    on_progress);
  }
  STOWAGE_ASSIGN_OR_RETURN(const Context* context,
                           Context::Get(options.device));
  CudaStreams owner(*context);
  STOWAGE_ASSIGN_OR_RETURN(const std::vector<CUstream> streams,
                           owner.First(trace.streams));
  return ReplayOn(OpenCudaStorages(options.device, streams), trace,
                  options.limit, on_progress);
}

}  // namespace stowage
