// The state behind a pool's scopes, labels and recordings (runtime/tracking).

#ifndef STOWAGE_RUNTIME_POOL_TRACKER_H_
#define STOWAGE_RUNTIME_POOL_TRACKER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "stowage/runtime/pool/log_writer.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

class Tracker;

struct ScopeFigures {
  uint64_t start = 0;
  uint64_t current = 0;
  uint64_t peak = 0;
  uint64_t own = 0;
  uint64_t own_peak = 0;
};

// One scope's counts. They outlast the scope while a buffer made in it lives.
struct ScopeTally {
  const Tracker* const tracker;
  const std::string name;
  std::atomic<bool> ended{false};
  // Guarded by the tracker's mutex.
  ScopeFigures figures;
};

// What a buffer carries: the scopes that were open on its thread.
struct Label {
  std::string text;
  // Outermost first.
  std::vector<std::shared_ptr<ScopeTally>> scopes;
};

// A tracker is on while it has an open scope, a labelled buffer or a log, and
// only then do the pool's arenas call it. Whatever turns it on must run in
// Pool::Watch, which tells it the live total. An arena learns that it has gone
// off from its next call.
//
// Thread-safe. Its mutex comes after the arenas' locks, so that a free is seen
// before its address is handed out again. It runs none of the user's code.
class Tracker {
 public:
  // Reads STOWAGE_RECORD_DIR.
  Tracker();

  // For the pool's maker, before the first allocation. A name such as "cuda0"
  // goes into metrics and file names.
  void SetName(std::string name, int device = 0);
  const std::string& name() const { return name_; }
  int device() const { return device_; }

  // These return whether the tracker is still on.
  bool Allocated(uint64_t address, uint64_t size, uint64_t stream);
  bool Freed(uint64_t address, uint64_t size, uint64_t stream);
  // A buffer has moved or changed its size. It keeps its label.
  bool Changed(Range before, Range after, uint64_t stream);
  void Failed(uint64_t size, uint64_t stream);
  bool on();
  void SetLive(uint64_t bytes);

  // Opens a scope on this thread, as the last of the result's. Returns null,
  // with nothing done, if the tracker is off and `watched` is false.
  std::shared_ptr<const Label> Begin(const std::string& name, bool watched);
  ScopeFigures Read(const ScopeTally& scope);
  void ResetPeak(ScopeTally& scope);
  void End(ScopeTally& scope);

  // Null if this thread has no open scope here.
  std::shared_ptr<const Label> CurrentLabel() const;
  std::string LabelOf(uint64_t address);
  // A clause for the out-of-memory error; empty if no buffer has a label.
  std::string DescribeLabels();

  absl::Status CheckNotRecording();
  void StartLog(std::unique_ptr<LogWriter> log);
  // Null if there is none.
  std::unique_ptr<LogWriter> TakeLog();

 private:
  struct Labelled {
    uint64_t size;
    std::shared_ptr<const Label> label;
  };

  // These need the mutex.
  bool IsOn() const;
  void Add(uint64_t address, uint64_t size, uint64_t stream,
           std::shared_ptr<const Label> label);
  std::shared_ptr<const Label> Remove(uint64_t address, uint64_t size,
                                      uint64_t stream);
  void Log(void (LogWriter::*write)(const LogWriter::Row&),
           const LogWriter::Row& row);
  void OpenAutomaticLog();
  void GiveUpAutomaticLog(const absl::Status& why);

  std::string name_ = "pool";
  int device_ = 0;

  std::mutex mutex_;
  // Right only while the tracker is on.
  uint64_t live_ = 0;
  std::vector<ScopeTally*> open_;
  absl::flat_hash_map<uint64_t, Labelled> labelled_;
  std::unique_ptr<LogWriter> log_;
  // The environment's. It is opened late, so that an unused pool leaves no
  // file, and the folder is then cleared.
  std::string automatic_folder_;
  std::unique_ptr<LogWriter> automatic_log_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_TRACKER_H_
