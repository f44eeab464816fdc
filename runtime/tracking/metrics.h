// What a MemoryScope reports, and the places that a report can go.

#ifndef STOWAGE_RUNTIME_TRACKING_METRICS_H_
#define STOWAGE_RUNTIME_TRACKING_METRICS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <ostream>
#include <string>
#include <utility>

namespace stowage {

struct ScopeMetrics {
  // Such as "cuda0" or "system".
  std::string pool;
  // The scope's name behind those of the scopes around it: "step/forward".
  std::string label;

  // The whole pool, whichever thread allocates: its live bytes now, how they
  // have changed since the scope began, and their highest value in that time.
  uint64_t current_bytes = 0;
  int64_t change_bytes = 0;
  uint64_t peak_bytes = 0;
  uint64_t held_bytes = 0;

  // Only the live buffers that the scope's own thread made in it, or in a scope
  // inside it. Other threads do not move these, except by freeing such buffers.
  uint64_t own_bytes = 0;
  uint64_t own_peak_bytes = 0;

  std::chrono::system_clock::time_point time;

  friend bool operator==(const ScopeMetrics&, const ScopeMetrics&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const ScopeMetrics& metrics) {
    return H::combine(std::move(state), metrics.label, metrics.current_bytes);
  }
};

// One line, without its end, such as
// cuda0 "step": change +1.00 MiB, current 3.00 MiB, peak 4.00 MiB, held ...
std::string LogLine(const ScopeMetrics& metrics);
std::ostream& operator<<(std::ostream& out, const ScopeMetrics& metrics);

// Called on the thread that reports or ends the scope, with no lock held.
using MetricsSink = std::function<void(const ScopeMetrics&)>;

// The sink that writes LogLine to standard error.
void LogToStderr(const ScopeMetrics& metrics);

// Keeps the latest report of each pool and label. Thread-safe.
class PrometheusMetrics {
 public:
  void Add(const ScopeMetrics& metrics);
  // Calls Add. This object must outlive the scopes that have the sink.
  MetricsSink sink();

  // Gauges in Prometheus's text exposition format.
  std::string Text() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, ScopeMetrics> latest_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_TRACKING_METRICS_H_
