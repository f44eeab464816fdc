#include "stowage/runtime/tracking/scope.h"

#include <utility>

#include "stowage/runtime/pool/pool.h"
#include "stowage/runtime/pool/tracker.h"
#include "stowage/runtime/tracking/label_text.h"

namespace stowage {
namespace {

constexpr size_t kLongestName = 256;

}  // namespace

MemoryScope::MemoryScope(MemoryPool& pool, std::string_view name,
                         MetricsSink sink)
    : pool_(Pool::Of(pool).shared_from_this()), sink_(std::move(sink)) {
  const std::string text =
      name.empty() ? "(unnamed)" : LabelText(name, kLongestName);
  label_ = text;
  if (pool_->inherited()) return;
  Tracker& tracker = pool_->tracker();
  std::shared_ptr<const Label> label = tracker.Begin(text, /*watched=*/false);
  if (label == nullptr) {
    pool_->Watch([&](const Pool::View&) {
      label = tracker.Begin(text, /*watched=*/true);
    });
  }
  tally_ = label->scopes.back();
  label_ = label->text;
}

MemoryScope::~MemoryScope() {
  if (pool_->inherited()) return;
  const ScopeMetrics last = sink_ ? metrics() : ScopeMetrics();
  pool_->tracker().End(*tally_);
  if (sink_) sink_(last);
}

ScopeMetrics MemoryScope::metrics() const {
  const ScopeFigures figures =
      pool_->inherited() ? ScopeFigures() : pool_->tracker().Read(*tally_);
  return {.pool = pool_->tracker().name(),
          .label = label_,
          .current_bytes = figures.current,
          .change_bytes = static_cast<int64_t>(figures.current - figures.start),
          .peak_bytes = figures.peak,
          .held_bytes = pool_->statistics().held_bytes,
          .own_bytes = figures.own,
          .own_peak_bytes = figures.own_peak,
          .time = std::chrono::system_clock::now()};
}

void MemoryScope::Report() const {
  if (sink_) sink_(metrics());
}

void MemoryScope::ResetPeak() {
  if (!pool_->inherited()) pool_->tracker().ResetPeak(*tally_);
}

std::string CurrentLabel(MemoryPool& pool) {
  const auto label = Pool::Of(pool).tracker().CurrentLabel();
  return label != nullptr ? label->text : "";
}

std::string LabelOf(MemoryPool& pool, uint64_t address) {
  Pool& whole = Pool::Of(pool);
  return whole.inherited() ? "" : whole.tracker().LabelOf(address);
}

}  // namespace stowage
