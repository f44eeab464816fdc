// Scopes, recordings and snapshots.

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/device_memory.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/pool.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/tracking/metrics.h"
#include "stowage/runtime/tracking/recording.h"
#include "stowage/runtime/tracking/scope.h"
#include "stowage/runtime/tracking/snapshot.h"

struct stowage_scope {
  stowage::MemoryScope scope;
  // Owns the strings that stowage_scope_read gives out.
  const stowage::ScopeMetrics names = scope.metrics();
};

struct stowage_prometheus {
  stowage::PrometheusMetrics metrics;
};

struct stowage_snapshot {
  stowage::Snapshot snapshot;
  std::vector<stowage_block> blocks;
  std::vector<stowage_segment> segments;
};

namespace {

using std::chrono::nanoseconds;
using stowage::ScopeMetrics;
using stowage::c::Guard;
using stowage::c::PoolOf;

absl::Status GiveText(const std::string& text, char** result) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  *result = copy;
  return absl::OkStatus();
}

stowage_scope_metrics ToC(const ScopeMetrics& now, const ScopeMetrics& names) {
  return {.pool = names.pool.c_str(),
          .label = names.label.c_str(),
          .current_bytes = now.current_bytes,
          .change_bytes = now.change_bytes,
          .peak_bytes = now.peak_bytes,
          .held_bytes = now.held_bytes,
          .own_bytes = now.own_bytes,
          .own_peak_bytes = now.own_peak_bytes,
          .unix_nanoseconds = nanoseconds(now.time.time_since_epoch()).count()};
}

absl::StatusOr<ScopeMetrics> FromC(const stowage_scope_metrics* metrics) {
  STOWAGE_REQUIRE(metrics);
  STOWAGE_REQUIRE(metrics->pool);
  STOWAGE_REQUIRE(metrics->label);
  return ScopeMetrics{.pool = metrics->pool,
                      .label = metrics->label,
                      .current_bytes = metrics->current_bytes,
                      .change_bytes = metrics->change_bytes,
                      .peak_bytes = metrics->peak_bytes,
                      .held_bytes = metrics->held_bytes,
                      .own_bytes = metrics->own_bytes,
                      .own_peak_bytes = metrics->own_peak_bytes,
                      .time = std::chrono::system_clock::time_point(
                          nanoseconds(metrics->unix_nanoseconds))};
}

void ListSegments(stowage_snapshot& result) {
  for (const stowage::Segment& segment : SegmentsOf(result.snapshot)) {
    result.segments.push_back({segment.address, segment.size, segment.stream,
                               nullptr, segment.blocks.size()});
    for (const auto& [address, size, buffer] : segment.blocks) {
      result.blocks.push_back(buffer == nullptr
                                  ? stowage_block{address, size, 0, 0, ""}
                                  : stowage_block{address, size, buffer->size,
                                                  buffer->stream,
                                                  buffer->label.c_str()});
    }
  }
  const stowage_block* next = result.blocks.data();
  for (stowage_segment& segment : result.segments) {
    segment.blocks = std::exchange(next, next + segment.block_count);
  }
}

}  // namespace

void stowage_text_free(char* text) { std::free(text); }

stowage_status stowage_device_memory(int device, uint64_t* used_bytes,
                                     uint64_t* free_bytes) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(used_bytes);
    STOWAGE_REQUIRE(free_bytes);
    STOWAGE_ASSIGN_OR_RETURN(const auto memory,
                             stowage::QueryDeviceMemory(device));
    *used_bytes = memory.used_bytes;
    *free_bytes = memory.free_bytes;
    return absl::OkStatus();
  });
}

stowage_status stowage_scope_begin(stowage_pool* pool, const char* name,
                                   stowage_metrics_sink sink, void* user_data,
                                   stowage_scope** scope) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(name);
    STOWAGE_REQUIRE(scope);
    stowage::MetricsSink wrapped;
    if (sink != nullptr) {
      wrapped = [=](const ScopeMetrics& now) {
        const stowage_scope_metrics metrics = ToC(now, now);
        sink(&metrics, user_data);
      };
    }
    *scope = new stowage_scope{{PoolOf(pool), name, std::move(wrapped)}};
    return absl::OkStatus();
  });
}

stowage_status stowage_scope_read(stowage_scope* scope,
                                  stowage_scope_metrics* metrics) {
  return Guard([&] {
    STOWAGE_REQUIRE(scope);
    STOWAGE_REQUIRE(metrics);
    *metrics = ToC(scope->scope.metrics(), scope->names);
    return absl::OkStatus();
  });
}

stowage_status stowage_scope_report(stowage_scope* scope) {
  return Guard([&] {
    STOWAGE_REQUIRE(scope);
    scope->scope.Report();
    return absl::OkStatus();
  });
}

stowage_status stowage_scope_reset_peak(stowage_scope* scope) {
  return Guard([&] {
    STOWAGE_REQUIRE(scope);
    scope->scope.ResetPeak();
    return absl::OkStatus();
  });
}

void stowage_scope_end(stowage_scope* scope) { delete scope; }

stowage_status stowage_current_label(stowage_pool* pool, char** label) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(label);
    return GiveText(CurrentLabel(PoolOf(pool)), label);
  });
}

stowage_status stowage_label_of(stowage_pool* pool, uint64_t pointer,
                                char** label) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(label);
    return GiveText(LabelOf(PoolOf(pool), pointer), label);
  });
}

stowage_status stowage_metrics_line(const stowage_scope_metrics* metrics,
                                    char** line) {
  return Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const ScopeMetrics now, FromC(metrics));
    STOWAGE_REQUIRE(line);
    return GiveText(LogLine(now), line);
  });
}

void stowage_log_sink(const stowage_scope_metrics* metrics, void* /*unused*/) {
  Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const ScopeMetrics now, FromC(metrics));
    LogToStderr(now);
    return absl::OkStatus();
  });
}

stowage_status stowage_prometheus_create(stowage_prometheus** prometheus) {
  return Guard([&] {
    STOWAGE_REQUIRE(prometheus);
    *prometheus = new stowage_prometheus;
    return absl::OkStatus();
  });
}

void stowage_prometheus_sink(const stowage_scope_metrics* metrics,
                             void* prometheus) {
  Guard([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const ScopeMetrics now, FromC(metrics));
    STOWAGE_REQUIRE(prometheus);
    static_cast<stowage_prometheus*>(prometheus)->metrics.Add(now);
    return absl::OkStatus();
  });
}

stowage_status stowage_prometheus_text(stowage_prometheus* prometheus,
                                       char** text) {
  return Guard([&] {
    STOWAGE_REQUIRE(prometheus);
    STOWAGE_REQUIRE(text);
    return GiveText(prometheus->metrics.Text(), text);
  });
}

void stowage_prometheus_destroy(stowage_prometheus* prometheus) {
  delete prometheus;
}

stowage_status stowage_pool_start_recording(stowage_pool* pool,
                                            const char* path) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(path);
    return StartRecording(PoolOf(pool), path);
  });
}

stowage_status stowage_pool_stop_recording(stowage_pool* pool) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    return StopRecording(PoolOf(pool));
  });
}

stowage_status stowage_pool_snapshot(stowage_pool* pool,
                                     stowage_snapshot** snapshot) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    STOWAGE_REQUIRE(snapshot);
    auto result = std::make_unique<stowage_snapshot>();
    result->snapshot = TakeSnapshot(PoolOf(pool));
    ListSegments(*result);
    *snapshot = result.release();
    return absl::OkStatus();
  });
}

stowage_status stowage_snapshot_segments(const stowage_snapshot* snapshot,
                                         const stowage_segment** segments,
                                         size_t* count) {
  return Guard([&] {
    STOWAGE_REQUIRE(snapshot);
    STOWAGE_REQUIRE(segments);
    STOWAGE_REQUIRE(count);
    *segments = snapshot->segments.data();
    *count = snapshot->segments.size();
    return absl::OkStatus();
  });
}

stowage_status stowage_snapshot_report(const stowage_snapshot* snapshot,
                                       char** text) {
  return Guard([&] {
    STOWAGE_REQUIRE(snapshot);
    STOWAGE_REQUIRE(text);
    return GiveText(LiveBufferReport(snapshot->snapshot), text);
  });
}

stowage_status stowage_snapshot_json(const stowage_snapshot* snapshot,
                                     char** json) {
  return Guard([&] {
    STOWAGE_REQUIRE(snapshot);
    STOWAGE_REQUIRE(json);
    return GiveText(PyTorchJson(snapshot->snapshot), json);
  });
}

void stowage_snapshot_destroy(stowage_snapshot* snapshot) { delete snapshot; }
