#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

// Rounds are bounded by time, since allocators differ a thousandfold. A round
// is long enough to hold its share of rare, slow calls such as remaps.
constexpr double kRoundSeconds = 0.02;
constexpr size_t kRounds = 7;
constexpr int kWarmUpRounds = 5;
constexpr size_t kEventsBetweenClockReads = 512;

double ResidentBytes() {
  malloc_trim(0);  // Otherwise, reuse of freed memory would look free of cost.
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

// One thread's part.
class Churner {
 public:
  Churner(const ChurnCase& churn_case, uint32_t stream)
      : workload_(MakeWorkload(churn_case, stream)) {}

  uint64_t live_bytes() const {
    uint64_t bytes = 0;
    for (const TraceEvent& event : workload_.fill) bytes += event.size;
    return bytes;
  }
  uint64_t table_bytes() const { return player_->table_bytes(); }
  const std::vector<double>& rounds() const { return rounds_; }

  // Goes on after its last round until `unfinished` is 0, so that every thread
  // is timed with all the others running.
  absl::Status Run(Pool& pool, std::latch& filled,
                   std::atomic<uint32_t>& unfinished) {
    player_ = pool.NewPlayer(workload_.fill.size());
    absl::Status status = player_->Play(workload_.fill);
    filled.arrive_and_wait();
    if (status.ok()) status = TimeRounds();
    --unfinished;
    while (status.ok() && unfinished > 0) status = Round().status();
    return status;
  }

  absl::Status Drain() { return player_->Play(workload_.drain); }

 private:
  absl::Status TimeRounds() {
    for (int round = 0; round < kWarmUpRounds; ++round) {
      STOWAGE_RETURN_IF_ERROR(Round().status());
    }
    while (rounds_.size() < kRounds) {
      STOWAGE_ASSIGN_OR_RETURN(rounds_.emplace_back(), Round());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Round() {
    const absl::Span<const TraceEvent> churn = workload_.churn;
    const uint64_t before = player_->played();
    const Stopwatch watch;
    do {
      const auto events = churn.subspan(next_, kEventsBetweenClockReads);
      STOWAGE_RETURN_IF_ERROR(player_->Play(events));
      next_ = (next_ + events.size()) % churn.size();
    } while (watch.seconds() < kRoundSeconds);
    return 2 * watch.nanoseconds() / (player_->played() - before);
  }

  const Workload workload_;
  std::unique_ptr<TracePlayer> player_;
  size_t next_ = 0;
  std::vector<double> rounds_;
};

absl::Status RunOnThreads(const Allocator& allocator, Pool& pool,
                          std::vector<Churner>& churners) {
  std::latch filled(static_cast<ptrdiff_t>(churners.size()));
  std::atomic<uint32_t> unfinished = churners.size();
  std::vector<absl::Status> statuses(churners.size());
  std::vector<std::jthread> threads;
  threads.reserve(churners.size());
  for (size_t i = 0; i < churners.size(); ++i) {
    threads.emplace_back([&, i] {
      std::optional<ScopedContext> scope;
      if (allocator.gpu != nullptr) scope.emplace(allocator.gpu->context());
      statuses[i] = churners[i].Run(pool, filled, unfinished);
    });
  }
  threads.clear();
  for (const absl::Status& status : statuses) STOWAGE_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Pool>> OpenRoomy(const Allocator& allocator,
                                                uint32_t streams,
                                                uint64_t live_bytes) {
  constexpr uint64_t kMiB = 1 << 20;
  uint64_t capacity = 3 * live_bytes + 1024 * kMiB;
  if (allocator.preallocates) {
    STOWAGE_ASSIGN_OR_RETURN(const uint64_t free, allocator.gpu->FreeBytes());
    capacity = std::min(capacity, free / 20 * 19);
  }
  return allocator.open(streams, capacity / kMiB * kMiB);
}

absl::StatusOr<Figures> MeasureChurn(const Allocator& allocator,
                                     const ChurnCase& churn_case) {
  std::vector<Churner> churners;
  uint64_t live_bytes = 0;
  for (uint32_t stream = 0; stream < churn_case.threads; ++stream) {
    live_bytes += churners.emplace_back(churn_case, stream).live_bytes();
  }
  const double resident_before = ResidentBytes();
  STOWAGE_ASSIGN_OR_RETURN(
      const std::unique_ptr<Pool> pool,
      OpenRoomy(allocator, churn_case.threads, live_bytes));
  STOWAGE_RETURN_IF_ERROR(RunOnThreads(allocator, *pool, churners));

  double host_bytes = ResidentBytes() - resident_before;
  Figures figures;
  if (const std::optional<Statistics> statistics = pool->statistics()) {
    figures["remaps"] = statistics->remaps;
  }
  for (Churner& churner : churners) {
    figures["ns"] += Median(churner.rounds()) / churners.size();
    host_bytes -= churner.table_bytes();
    // Freeing 100,000 buffers takes some of these peers many seconds.
    if (!allocator.preallocates) STOWAGE_RETURN_IF_ERROR(churner.Drain());
  }
  figures["host_bytes"] = host_bytes / churn_case.live / churn_case.threads;
  return figures;
}

absl::StatusOr<Figures> MeasureCall(const Allocator& allocator,
                                    HandleCall call) {
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, 1, 0));
  std::vector<double> rounds(101);
  for (double& round : rounds) {
    STOWAGE_ASSIGN_OR_RETURN(round, pool->TimeCall(call));
  }
  return Figures{{"ns", Median(rounds)}};
}

}  // namespace stowage::bench
