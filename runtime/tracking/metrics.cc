#include "stowage/runtime/tracking/metrics.h"

#include <array>
#include <cstdio>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "stowage/runtime/statistics.h"

namespace stowage {
namespace {

struct Gauge {
  const char* name;
  const char* help;
  std::string (*read)(const ScopeMetrics&);
};

template <auto kField>
std::string Read(const ScopeMetrics& metrics) {
  return absl::StrCat(metrics.*kField);
}

// A gauge, not a sample's timestamp: Prometheus drops old samples, and its
// textfile collector refuses any that carry a time.
std::string ReadTime(const ScopeMetrics& metrics) {
  return absl::StrFormat(
      "%.3f",
      std::chrono::duration<double>(metrics.time.time_since_epoch()).count());
}

constexpr auto kGauges = std::to_array<Gauge>({
    {"current_bytes", "The pool's live bytes.",
     Read<&ScopeMetrics::current_bytes>},
    {"change_bytes", "The change in the pool's live bytes during the scope.",
     Read<&ScopeMetrics::change_bytes>},
    {"peak_bytes", "The most live bytes in the pool during the scope.",
     Read<&ScopeMetrics::peak_bytes>},
    {"held_bytes", "The bytes that the pool holds.",
     Read<&ScopeMetrics::held_bytes>},
    {"own_bytes", "The live bytes that were allocated in the scope.",
     Read<&ScopeMetrics::own_bytes>},
    {"own_peak_bytes", "The most live bytes that were allocated in the scope.",
     Read<&ScopeMetrics::own_peak_bytes>},
    {"timestamp_seconds", "When the scope last reported.", ReadTime},
});

std::string LabelValue(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
}

}  // namespace

std::string LogLine(const ScopeMetrics& metrics) {
  const auto change = static_cast<uint64_t>(metrics.change_bytes);
  const bool fell = metrics.change_bytes < 0;
  return absl::StrFormat(
      "%s \"%s\": change %s%s, current %s, peak %s, held %s; own %s, peak %s",
      metrics.pool, absl::Utf8SafeCEscape(metrics.label), fell ? "-" : "+",
      FormatBytes(fell ? -change : change), FormatBytes(metrics.current_bytes),
      FormatBytes(metrics.peak_bytes), FormatBytes(metrics.held_bytes),
      FormatBytes(metrics.own_bytes), FormatBytes(metrics.own_peak_bytes));
}

std::ostream& operator<<(std::ostream& out, const ScopeMetrics& metrics) {
  return out << LogLine(metrics);
}

void LogToStderr(const ScopeMetrics& metrics) {
  // One write, so that the lines of several threads do not mix.
  std::fputs(absl::StrCat("stowage: ", LogLine(metrics), "\n").c_str(), stderr);
}

void PrometheusMetrics::Add(const ScopeMetrics& metrics) {
  const std::lock_guard lock(mutex_);
  latest_[{metrics.pool, metrics.label}] = metrics;
}

MetricsSink PrometheusMetrics::sink() {
  return [this](const ScopeMetrics& metrics) { Add(metrics); };
}

std::string PrometheusMetrics::Text() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const Gauge& gauge : kGauges) {
    const std::string name = absl::StrCat("stowage_scope_", gauge.name);
    absl::StrAppend(&text, "# HELP ", name, " ", gauge.help, "\n# TYPE ", name,
                    " gauge\n");
    for (const auto& [key, metrics] : latest_) {
      absl::StrAppendFormat(&text, "%s{pool=\"%s\",scope=\"%s\"} %s\n", name,
                            LabelValue(metrics.pool), LabelValue(metrics.label),
                            gauge.read(metrics));
    }
  }
  return text;
}

}  // namespace stowage
