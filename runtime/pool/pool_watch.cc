// How tracking gets a still picture of a pool.

#include <mutex>
#include <vector>

#include "stowage/runtime/pool/pool.h"

namespace stowage {

void Pool::Watch(absl::FunctionRef<void(const View&)> look) {
  const std::lock_guard lock(mutex_);
  std::vector<std::unique_lock<BiasedLock>> arena_locks;
  View view;
  for (const Member& member : members_) {
    if (member.arena == stock_) continue;
    arena_locks.push_back(member.arena->lock().LockAsWell());
    view.arenas.push_back(member.arena.get());
  }
  view.statistics = ReadStatistics();
  view.pages = HeldRanges();
  tracker_.SetLive(view.statistics.live_bytes);
  look(view);
  for (Arena* arena : view.arenas) arena->ReportTo(tracker_);
}

}  // namespace stowage
