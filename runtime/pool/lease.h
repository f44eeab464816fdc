#ifndef STOWAGE_RUNTIME_POOL_LEASE_H_
#define STOWAGE_RUNTIME_POOL_LEASE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/fence.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// Shared ownership of one buffer's memory, for the few buffers that something
// besides their own stream uses: another stream, or a graph. The memory returns
// to its arena when the last holder has let go and every added fence has
// passed. Thread-safe, and may be dropped under an arena's lock.
class Lease {
 public:
  // `stream_key` is the arena's at the time of the allocation.
  Lease(std::shared_ptr<Pool> pool, std::shared_ptr<Arena> arena,
        const Allocation& allocation, uint64_t stream_key)
      : pool_(std::move(pool)),
        retiree_{std::move(arena), allocation, stream_key} {}
  virtual ~Lease() { pool_->Retire(std::move(retiree_)); }

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  const Pool& pool() const { return *pool_; }
  // Where the memory returns to.
  const std::shared_ptr<Arena>& arena() const { return retiree_.arena; }
  // That of the stream that allocated it. They differ for a graph's memory.
  virtual const std::shared_ptr<Arena>& owner() const { return arena(); }
  const Allocation& allocation() const { return retiree_.allocation; }

  // The buffer stops counting as live. The caller holds no arena's lock.
  void Kill() {
    const std::lock_guard lock(arena()->lock());
    arena()->Kill(allocation());
  }

  // Fails with kAsleep. The caller holds no arena's lock.
  absl::Status CheckAwake() const {
    if (allocation().block != kNoBlock) return absl::OkStatus();
    const BiasedLock::Guard guard(arena()->lock());
    const Lender* lender =
        guard.held() ? arena()->LenderOf(allocation().address) : nullptr;
    return lender != nullptr ? lender->CheckAwake("cannot use the buffer")
                             : absl::OkStatus();
  }

  // The buffer has been resized. The caller holds its arena's lock.
  void SetSize(uint64_t size) { retiree_.allocation.size = size; }

  // For the last holder, which has the arena's lock: with no fence to wait for,
  // the memory need not go by way of the pool.
  void ReturnIfUnfenced() {
    const std::lock_guard lock(mutex_);
    if (!retiree_.fences.empty() || retiree_.stream_key != 0) return;
    retiree_.Free();
    retiree_.allocation = {};
  }

  // The allocating stream is gone, so only a drain is behind its work.
  void LoseStream() {
    const std::lock_guard lock(mutex_);
    retiree_.stream_key = Pool::kLostStream;
  }

  FenceSet fences() {
    const std::lock_guard lock(mutex_);
    return retiree_.fences;
  }

  void AddFence(FencePtr fence) {
    const std::lock_guard lock(mutex_);
    retiree_.fences.Add(std::move(fence));
  }

 private:
  const std::shared_ptr<Pool> pool_;
  std::mutex mutex_;
  Pool::Retiree retiree_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_LEASE_H_
