#include "stowage/runtime/pool/log_writer.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

constexpr size_t kMostWaitingBytes = 64 << 10;
constexpr std::chrono::milliseconds kLongestWait(100);

// Static objects free buffers after the exit handler has run.
constinit std::atomic<bool> exiting{false};

// Even for a full disk, which no freeing of buffers would help.
absl::Status FileError(const char* call, const std::string& path) {
  const absl::Status error = ErrnoError(call);
  return MakeError(ErrorKind::kSystem,
                   absl::StrCat(path, ": ", error.message()),
                   NativeCodeOf(error));
}

// The apostrophe keeps a spreadsheet from running the label as a formula.
void AppendCell(std::string& text, absl::string_view label) {
  if (label.empty()) return;
  text += absl::StrContains("=+-@' ", label[0]) ? "\"'" : "\"";
  for (size_t quote; (quote = label.find('"')) != label.npos;) {
    absl::StrAppend(&text, label.substr(0, quote), "\"\"");
    label.remove_prefix(quote + 1);
  }
  absl::StrAppend(&text, label, "\"");
}

}  // namespace

// The writers to flush at exit, since a device's pool is never destroyed.
class LogWriter::Registry {
 public:
  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  void Add(LogWriter* writer) {
    const std::lock_guard lock(mutex_);
    writers_.insert(writer);
  }

  void Remove(LogWriter* writer) {
    const std::lock_guard lock(mutex_);
    writers_.erase(writer);
  }

 private:
  Registry() {
    std::atexit([] { Get().FlushAll(); });
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); },
                   [] { mutex_.unlock(); });
  }

  void FlushAll() {
    exiting = true;
    const std::lock_guard lock(mutex_);
    for (LogWriter* writer : writers_) writer->Flush().IgnoreError();
  }

  static inline constinit std::mutex mutex_;
  absl::flat_hash_set<LogWriter*> writers_;
};

absl::StatusOr<std::unique_ptr<LogWriter>> LogWriter::Open(
    const std::string& path, IfPresent if_present) {
  const int file = open(path.c_str(),
                        O_WRONLY | O_CREAT | O_CLOEXEC |
                            (if_present == IfPresent::kFail ? O_EXCL : 0),
                        0666);
  if (file < 0) return FileError("open", path);
  std::unique_ptr<LogWriter> writer(new LogWriter(file, path));
  if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(path, " is in use by another recording"));
  }
  // A pipe has no length.
  if (ftruncate(file, 0) != 0 && errno != EINVAL) {
    return FileError("ftruncate", path);
  }
  writer->waiting_ = "Thread,Time,Action,Pointer,Size,Stream,Label\n";
  STOWAGE_RETURN_IF_ERROR(writer->Flush());
  Registry::Get().Add(writer.get());
  return writer;
}

LogWriter::LogWriter(int file, std::string path)
    : file_(file), path_(std::move(path)) {}

LogWriter::~LogWriter() {
  Registry::Get().Remove(this);
  Flush().IgnoreError();
  // A forked child has the file open too, and would keep the lock.
  if (!process_.inherited()) flock(file_, LOCK_UN);
  close(file_);
}

void LogWriter::Allocated(const Row& row) {
  const std::lock_guard lock(mutex_);
  if (row.address == 0 || live_.insert(row.address).second) {
    Append("allocate", row);
  }
}

void LogWriter::Failed(const Row& row) {
  const std::lock_guard lock(mutex_);
  Append("allocate failure", row);
  // The process may be about to abort.
  WriteOut();
}

void LogWriter::Freed(const Row& row) {
  const std::lock_guard lock(mutex_);
  if (live_.erase(row.address) > 0) Append("free", row);
}

absl::Status LogWriter::Flush() {
  if (process_.inherited()) return InheritedError();
  const std::lock_guard lock(mutex_);
  WriteOut();
  return status_;
}

absl::Status LogWriter::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

void LogWriter::Append(const char* action, const Row& row) {
  if (!status_.ok()) return;
  static thread_local const pid_t thread = gettid();
  const Clock::time_point now = Clock::now();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  if (second != second_) {
    second_ = second;
    const std::chrono::hh_mm_ss time(second.time_since_epoch() %
                                     std::chrono::days(1));
    second_text_ =
        absl::StrFormat(",%02d:%02d:%02d.", time.hours().count(),
                        time.minutes().count(), time.seconds().count());
  }
  absl::StrAppend(
      &waiting_, thread, second_text_,
      absl::Dec((now - second) / std::chrono::microseconds(1), absl::kZeroPad6),
      ",", action, ",0x", absl::Hex(row.address), ",", row.size, ",0x",
      absl::Hex(row.stream), ",");
  AppendCell(waiting_, row.label);
  waiting_ += '\n';
  if (waiting_.size() >= kMostWaitingBytes ||
      now - last_write_ >= kLongestWait || exiting) {
    WriteOut();
  }
}

void LogWriter::WriteOut() {
  for (size_t done = 0; done < waiting_.size() && status_.ok();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        write(file_, waiting_.data() + done, waiting_.size() - done));
    if (count >= 0) {
      done += count;
    } else {
      status_ = FileError("write", path_);
      std::ignore = ftruncate(file_, static_cast<off_t>(written_));
    }
  }
  written_ += waiting_.size();
  waiting_.clear();
  last_write_ = Clock::now();
}

}  // namespace stowage
