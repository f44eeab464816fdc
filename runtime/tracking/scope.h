// Labelled scopes: what a part of a program does to a pool.

#ifndef STOWAGE_RUNTIME_TRACKING_SCOPE_H_
#define STOWAGE_RUNTIME_TRACKING_SCOPE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "stowage/runtime/memory_pool.h"
#include "stowage/runtime/tracking/metrics.h"

namespace stowage {

class Pool;
struct ScopeTally;

// Measures `pool` from construction to destruction, and labels the buffers that
// the constructing thread takes from it meanwhile. A buffer keeps its label
// until it is freed, by any thread, in or out of the scope.
//
// The scopes of one thread and pool nest. Any thread may use or destroy one, in
// any order. A scope keeps its pool alive.
//
// While a pool has a scope, a labelled buffer or a recording, each of its
// allocations and frees takes one shared lock.
class MemoryScope {
 public:
  // `name` is made into one line of UTF-8 of at most about 256 bytes. `sink`
  // gets the figures at each Report and at the end; it may be null.
  MemoryScope(MemoryPool& pool, std::string_view name,
              MetricsSink sink = LogToStderr);
  ~MemoryScope();

  MemoryScope(const MemoryScope&) = delete;
  MemoryScope& operator=(const MemoryScope&) = delete;

  ScopeMetrics metrics() const;
  void Report() const;

  // Sets this scope's peaks to its current figures. Other scopes, and the
  // pool's own statistics, keep theirs.
  void ResetPeak();

 private:
  const std::shared_ptr<Pool> pool_;
  const MetricsSink sink_;
  std::shared_ptr<ScopeTally> tally_;
  std::string label_;
};

// The label that this thread's next buffer from `pool` gets; empty if none.
std::string CurrentLabel(MemoryPool& pool);

// The label of the live buffer that starts at `address`; empty if none.
std::string LabelOf(MemoryPool& pool, uint64_t address);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_TRACKING_SCOPE_H_
