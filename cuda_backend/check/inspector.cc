#include "stowage/cuda_backend/check/inspector.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

constexpr size_t kReportsInAnError = 16;

}  // namespace

// The host waits once for all the buffers, and halves them only if one of them
// was written.
absl::Status Inspector::Inspect(absl::Span<const GuardedBuffer> buffers) {
  if (buffers.empty()) return absl::OkStatus();
  std::vector<Range> forbidden;
  for (const GuardedBuffer& buffer : buffers) {
    for (const Range part : buffer.Forbidden()) forbidden.push_back(part);
  }
  STOWAGE_ASSIGN_OR_RETURN(const bool intact, poisoner_.IsIntact(forbidden));
  if (intact) return absl::OkStatus();
  if (buffers.size() == 1) return Report(buffers.front());
  STOWAGE_RETURN_IF_ERROR(Inspect(buffers.first(buffers.size() / 2)));
  return Inspect(buffers.subspan(buffers.size() / 2));
}

absl::Status Inspector::Report(const GuardedBuffer& buffer) {
  for (const Range part : buffer.Forbidden()) {
    STOWAGE_ASSIGN_OR_RETURN(const Range written,
                             poisoner_.WrittenPartOf(part));
    if (written.empty()) continue;
    std::string report = buffer.Describe(written);
    absl::FPrintF(stderr, "stowage: stray write on %s: %s\n", pool_name_,
                  report);
    if (++found_ <= kReportsInAnError) reports_.push_back(std::move(report));
    STOWAGE_RETURN_IF_ERROR(Insist([&] { return poisoner_.Poison(written); }));
  }
  return absl::OkStatus();
}

absl::Status Inspector::TakeReports() {
  const uint64_t found = std::exchange(found_, 0);
  if (found == 0) return absl::OkStatus();
  if (found > reports_.size()) {
    reports_.push_back(absl::StrCat("and ", found - reports_.size(), " more"));
  }
  return MakeError(
      ErrorKind::kStrayWrite,
      absl::StrCat(found, found == 1 ? " stray write on " : " stray writes on ",
                   pool_name_, ":\n  ",
                   absl::StrJoin(std::exchange(reports_, {}), "\n  ")));
}

}  // namespace stowage
