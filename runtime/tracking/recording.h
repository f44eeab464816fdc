// Writes a pool's allocations and frees, through handles and pointers alike, to
// a log that `stowage replay` and `stowage report` read.
//
// With STOWAGE_RECORD_DIR set in the environment, each pool records by itself,
// from its first allocation, to <that folder>/<pool>-<process id>.csv.

#ifndef STOWAGE_RUNTIME_TRACKING_RECORDING_H_
#define STOWAGE_RUNTIME_TRACKING_RECORDING_H_

#include <string>

#include "absl/status/status.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage {

// Creates or replaces the file, and begins it with the buffers that are live
// now. Fails with kInvalidArgument if an earlier call's recording is still on.
// A recording also ends, complete, with its pool or at exit().
absl::Status StartRecording(MemoryPool& pool, const std::string& path);

// Fails if none was started, or if a write failed: the log then ends early, at
// the end of a row. No allocation ever fails because of the log.
absl::Status StopRecording(MemoryPool& pool);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_TRACKING_RECORDING_H_
