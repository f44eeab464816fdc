#include "stowage/runtime/tracking/recording.h"

#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/log_writer.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

absl::Status StartRecording(MemoryPool& pool, const std::string& path) {
  Pool& whole = Pool::Of(pool);
  if (whole.inherited()) return InheritedError();
  if (absl::EndsWithIgnoreCase(path, ".xz")) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(path, ": a log is written as plain CSV; ",
                                  "compress it afterwards"));
  }
  Tracker& tracker = whole.tracker();
  STOWAGE_RETURN_IF_ERROR(tracker.CheckNotRecording());
  STOWAGE_ASSIGN_OR_RETURN(
      auto log, LogWriter::Open(path, LogWriter::IfPresent::kReplace));
  absl::Status status;
  whole.Watch([&](const Pool::View& view) {
    status = tracker.CheckNotRecording();
    if (!status.ok()) return;
    for (Arena* arena : view.arenas) {
      arena->ForEachLive([&](const Allocation& buffer) {
        log->Allocated({buffer.address, buffer.size, arena->StreamName(),
                        tracker.LabelOf(buffer.address)});
      });
    }
    tracker.StartLog(std::move(log));
  });
  return status;
}

absl::Status StopRecording(MemoryPool& pool) {
  Pool& whole = Pool::Of(pool);
  if (whole.inherited()) return InheritedError();
  const std::unique_ptr<LogWriter> log = whole.tracker().TakeLog();
  if (log != nullptr) return log->Flush();
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("no call has started a recording of pool ",
                                whole.tracker().name()));
}

}  // namespace stowage
