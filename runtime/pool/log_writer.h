#ifndef STOWAGE_RUNTIME_POOL_LOG_WRITER_H_
#define STOWAGE_RUNTIME_POOL_LOG_WRITER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/fork.h"

namespace stowage {

// An allocation log in RMM's layout, with a last column for the label. The file
// only ever gets whole rows, so a process that is killed leaves a log that can
// be read; exit() leaves a complete one. Thread-safe, and takes no lock of the
// pool's.
class LogWriter {
 public:
  struct Row {
    uint64_t address;
    uint64_t size;
    uint64_t stream;
    // One line.
    const std::string& label;
  };

  enum class IfPresent { kReplace, kFail };

  // Fails, and leaves the file alone, if another writer has it.
  static absl::StatusOr<std::unique_ptr<LogWriter>> Open(
      const std::string& path, IfPresent if_present);
  ~LogWriter();

  void Allocated(const Row& row);
  void Failed(const Row& row);
  // Passes over a buffer that Allocated was not told of.
  void Freed(const Row& row);

  // Writes what waits. After a failure, nothing more is written.
  absl::Status Flush();
  absl::Status status();

 private:
  class Registry;
  using Clock = std::chrono::system_clock;

  LogWriter(int file, std::string path);

  // These need the mutex.
  void Append(const char* action, const Row& row);
  void WriteOut();

  const int file_;
  const std::string path_;
  const ProcessMark process_;

  std::mutex mutex_;
  absl::flat_hash_set<uint64_t> live_;
  std::string waiting_;
  uint64_t written_ = 0;
  Clock::time_point last_write_;
  // The latest row's time, up to its fraction of a second.
  std::chrono::sys_seconds second_ = std::chrono::sys_seconds::min();
  std::string second_text_;
  absl::Status status_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_LOG_WRITER_H_
