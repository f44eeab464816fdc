#include <x86intrin.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

uint64_t Ticks() {
  _mm_lfence();
  const uint64_t ticks = __rdtsc();
  _mm_lfence();
  return ticks;
}

absl::Status AddLatencies(TracePlayer& player, const Trace& trace,
                          Figures& figures) {
  std::vector<uint64_t> ticks(trace.allocations);
  auto next = ticks.begin();
  const Stopwatch watch;
  const uint64_t first_tick = Ticks();
  for (const TraceEvent& stored : trace.events) {
    const TraceEvent event = stored;  // Fetched before the clock starts.
    const uint64_t start = Ticks();
    STOWAGE_RETURN_IF_ERROR(player.Play({&event, 1}));
    const uint64_t end = Ticks();
    if (!event.is_free) *next++ = end - start;
  }
  const double tick_ns = watch.nanoseconds() / (Ticks() - first_tick);
  std::ranges::sort(ticks);
  figures["p999_ns"] = tick_ns * ticks[ticks.size() * 999 / 1000];
  figures["max_ns"] = tick_ns * ticks.back();
  return absl::OkStatus();
}

enum class Trial { kFits, kOutOfMemory, kOutOfTime };

absl::StatusOr<Trial> TryToFit(const Allocator& allocator, const Trace& trace,
                               uint64_t capacity, double seconds) {
  const Stopwatch watch;
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           allocator.open(trace.streams, capacity));
  const std::unique_ptr<TracePlayer> player = pool->NewPlayer(trace.slots);
  const absl::Span<const TraceEvent> events = trace.events;
  absl::Status status;
  while (status.ok() && watch.seconds() < seconds) {
    status = player->Play(events.subspan(player->played(), 256));
    if (player->played() == events.size()) return Trial::kFits;
  }
  STOWAGE_RETURN_IF_ERROR(
      player->Play(ClosingFrees(events.first(player->played()), trace.slots)));
  if (status.ok()) return Trial::kOutOfTime;
  const ErrorKind kind = KindOf(status);
  if (kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kNeverFits) {
    return Trial::kOutOfMemory;
  }
  return status;
}

}  // namespace

absl::StatusOr<Figures> MeasureReplay(const Allocator& allocator,
                                      const Trace& trace) {
  if (allocator.gpu != nullptr) {
    STOWAGE_RETURN_IF_ERROR(
        allocator.gpu->streams().First(trace.streams).status());
  }
  Stopwatch watch;
  // A fixed pool may come to keep the whole peak apart for each stream.
  STOWAGE_ASSIGN_OR_RETURN(std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, trace.streams,
                                     trace.streams * trace.peak_live_bytes));
  const std::unique_ptr<TracePlayer> player = pool->NewPlayer(trace.slots);
  std::vector<double> passes(4);
  std::vector<std::optional<Statistics>> after;
  for (double& pass : passes) {
    STOWAGE_RETURN_IF_ERROR(player->Play(trace.events));
    pass = watch.nanoseconds() / trace.allocations;
    after.push_back(pool->statistics());
    watch = Stopwatch();
  }
  Figures figures = {{"ns", Median({passes[1], passes[2], passes[3]})},
                     {"second_ns", passes[1]},
                     {"cold_ns", passes[0]},
                     {"streams", trace.streams}};
  STOWAGE_RETURN_IF_ERROR(AddLatencies(*player, trace, figures));
  if (const std::optional<Statistics> last = pool->statistics()) {
    figures["cold_remaps"] = after[0]->remaps;
    figures["second_remaps"] = after[1]->remaps - after[0]->remaps;
    figures["warm_remaps"] = after[3]->remaps - after[0]->remaps;
    figures["pool_held"] =
        static_cast<double>(last->peak_held_bytes) / trace.peak_live_bytes;
  }
  STOWAGE_RETURN_IF_ERROR(Close(allocator, std::move(pool)));
  return figures;
}

absl::StatusOr<Figures> MeasureHeld(const Allocator& allocator,
                                    const Trace& trace) {
  Gpu& gpu = *allocator.gpu;
  // Streams take memory too, which is not the allocator's.
  STOWAGE_RETURN_IF_ERROR(gpu.streams().First(trace.streams).status());
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t idle_free, gpu.FreeBytes());
  STOWAGE_ASSIGN_OR_RETURN(
      const std::unique_ptr<Pool> pool,
      OpenRoomy(allocator, trace.streams, trace.peak_live_bytes));
  const std::unique_ptr<TracePlayer> player = pool->NewPlayer(trace.slots);
  double held = 0;
  const auto sample = [&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const double free, gpu.FreeBytes());
    held = std::max(held, (idle_free - free) / trace.peak_live_bytes);
    return absl::OkStatus();
  };
  for (const TraceEvent& event : trace.events) {
    STOWAGE_RETURN_IF_ERROR(player->Play({&event, 1}));
    if (!event.is_free) STOWAGE_RETURN_IF_ERROR(sample());
  }
  Figures figures = {{"held", held}};
  STOWAGE_RETURN_IF_ERROR(player->Play(trace.events));
  STOWAGE_RETURN_IF_ERROR(sample());
  figures["warm_held"] = held;
  if (figures["held"] < 1) {
    return MakeError(ErrorKind::kUnavailable,
                     "less is held than is live: the pool did not start empty, "
                     "or another process is using the card");
  }
  return figures;
}

absl::StatusOr<Figures> MeasureTrimmed(const Allocator& allocator,
                                       const SparseWorkload& workload) {
  Gpu& gpu = *allocator.gpu;
  STOWAGE_RETURN_IF_ERROR(gpu.streams().First(1).status());
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t idle_free, gpu.FreeBytes());
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, 1, 10 * workload.live_bytes));
  const uint32_t slots = workload.fill.size();
  const std::unique_ptr<TracePlayer> player = pool->NewPlayer(slots);
  STOWAGE_RETURN_IF_ERROR(player->Play(workload.fill));
  STOWAGE_RETURN_IF_ERROR(player->Play(workload.frees));
  STOWAGE_RETURN_IF_ERROR(pool->Trim());
  STOWAGE_ASSIGN_OR_RETURN(const double free, gpu.FreeBytes());
  STOWAGE_RETURN_IF_ERROR(
      player->Play(ClosingFrees(workload.survivors, slots)));
  return Figures{{"held", (idle_free - free) / workload.live_bytes}};
}

absl::StatusOr<Figures> MeasureFits(const Allocator& allocator,
                                    const Trace& trace, Ballast& ballast,
                                    double seconds) {
  STOWAGE_RETURN_IF_ERROR(
      allocator.gpu->streams().First(trace.streams).status());
  Figures figures;
  for (const double ratio : {1.01, 1.02, 1.05, 1.10, 1.20, 1.35, 1.5, 2.0}) {
    const uint64_t bytes =
        static_cast<uint64_t>(ratio * trace.peak_live_bytes) / 256 * 256;
    // A pool of a fixed size needs no ballast to keep it within bounds.
    if (!allocator.preallocates) {
      STOWAGE_RETURN_IF_ERROR(ballast.LeaveFree(bytes));
    }
    const Stopwatch watch;
    STOWAGE_ASSIGN_OR_RETURN(const Trial trial,
                             TryToFit(allocator, trace, bytes, seconds));
    seconds -= watch.seconds();
    if (trial == Trial::kFits) figures["fits"] = ratio;
    if (trial != Trial::kOutOfMemory) break;
    figures["fails_at"] = ratio;
  }
  return figures;
}

}  // namespace stowage::bench
