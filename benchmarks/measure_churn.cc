#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <latch>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

// Samples are bounded by time, since allocators differ a thousandfold. One is
// long enough to hold its share of rare, slow calls such as remaps. Many
// buffers take longer to settle.
double SampleSeconds(const Workload& workload) {
  return workload.fill.size() < 100'000 ? 0.01 : 0.02;
}
constexpr size_t kSamples = 5;
constexpr int kWarmUpSamples = 6;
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
  explicit Churner(const Workload& workload) : workload_(workload) {}

  uint64_t live_bytes() const {
    uint64_t bytes = 0;
    for (const TraceEvent& event : workload_.fill) bytes += event.size;
    return bytes;
  }
  uint64_t table_bytes() const { return player_->table_bytes(); }
  const std::vector<double>& samples() const { return samples_; }

  // Goes on after its last sample until `unfinished` is 0, so that every thread
  // is timed with all the others running.
  absl::Status Run(Pool& pool, std::latch& filled,
                   std::atomic<uint32_t>& unfinished) {
    player_ = pool.NewPlayer(workload_.fill.size());
    absl::Status status = player_->Play(workload_.fill);
    filled.arrive_and_wait();
    if (status.ok()) status = TimeSamples();
    --unfinished;
    while (status.ok() && unfinished > 0) status = Sample().status();
    return status;
  }

  absl::Status Drain() { return player_->Play(workload_.drain); }

 private:
  absl::Status TimeSamples() {
    for (int sample = 0; sample < kWarmUpSamples; ++sample) {
      STOWAGE_RETURN_IF_ERROR(Sample().status());
    }
    while (samples_.size() < kSamples) {
      STOWAGE_ASSIGN_OR_RETURN(samples_.emplace_back(), Sample());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Sample() {
    const absl::Span<const TraceEvent> churn = workload_.churn;
    const uint64_t before = player_->played();
    const Stopwatch watch;
    do {
      const auto events = churn.subspan(next_, kEventsBetweenClockReads);
      STOWAGE_RETURN_IF_ERROR(player_->Play(events));
      next_ = (next_ + events.size()) % churn.size();
    } while (watch.seconds() < SampleSeconds(workload_));
    return 2 * watch.nanoseconds() / (player_->played() - before);
  }

  const Workload& workload_;
  std::unique_ptr<TracePlayer> player_;
  size_t next_ = 0;
  std::vector<double> samples_;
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

absl::Status Close(const Allocator& allocator, std::unique_ptr<Pool> pool) {
  if (allocator.gpu == nullptr) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t before, allocator.gpu->FreeBytes());
  pool.reset();
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t after, allocator.gpu->FreeBytes());
  return allocator.gpu->Settle(std::max(after, before) - before);
}

absl::StatusOr<Figures> MeasureChurn(const Allocator& allocator,
                                     absl::Span<const Workload> workloads) {
  std::vector<Churner> churners(workloads.begin(), workloads.end());
  uint64_t live_bytes = 0;
  for (const Churner& churner : churners) live_bytes += churner.live_bytes();
  const double resident_before = ResidentBytes();
  STOWAGE_ASSIGN_OR_RETURN(std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, churners.size(), live_bytes));
  STOWAGE_RETURN_IF_ERROR(RunOnThreads(allocator, *pool, churners));

  double host_bytes = ResidentBytes() - resident_before;
  Figures figures;
  if (const std::optional<Statistics> statistics = pool->statistics()) {
    figures["remaps"] = statistics->remaps;
  }
  for (Churner& churner : churners) {
    figures["ns"] += Median(churner.samples()) / churners.size();
    host_bytes -= churner.table_bytes();
    // Freeing 100,000 buffers takes some of these peers many seconds.
    if (!allocator.preallocates) STOWAGE_RETURN_IF_ERROR(churner.Drain());
  }
  figures["host_bytes"] =
      host_bytes / workloads[0].fill.size() / churners.size();
  STOWAGE_RETURN_IF_ERROR(Close(allocator, std::move(pool)));
  return figures;
}

absl::StatusOr<Figures> MeasureCall(const Allocator& allocator,
                                    HandleCall call) {
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, 1, 0));
  std::vector<double> samples(101);
  for (double& sample : samples) {
    STOWAGE_ASSIGN_OR_RETURN(sample, pool->TimeCall(call));
  }
  return Figures{{"ns", Median(samples)}};
}

}  // namespace stowage::bench
