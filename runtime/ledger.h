// The bookkeeping behind every ComputeStorage: which id has which memory, and
// which frees wait for a flush.

#ifndef STOWAGE_RUNTIME_LEDGER_H_
#define STOWAGE_RUNTIME_LEDGER_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/buffer_table.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/id_registry.h"
#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/lease.h"
#include "stowage/runtime/pool/pool.h"
#include "stowage/runtime/pool/stack.h"

namespace stowage {

// The handle of a whole buffer, written as compilers go on to copy it: its
// first 16 bytes at once. A read that spans two fresh writes stalls the
// processor.
[[gnu::always_inline]] inline StorageHandle WholeHandle(StorageId id,
                                                        uint64_t size) {
  using Pair [[gnu::vector_size(16)]] = uint64_t;
  static_assert(offsetof(StorageHandle, size) == sizeof(Pair));
  const Pair id_and_offset{id.value, 0};
  StorageHandle handle;
  std::memcpy(static_cast<void*>(&handle), &id_and_offset, sizeof(Pair));
  handle.size = size;
  return handle;
}

// Thread-safe, under its arena's lock. The Try methods are the hot path: they
// handle the ordinary case or change nothing, and never build an error.
// `Guard` is one of BiasedLock's.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  // Makes the lease for a buffer that has none yet.
  using LeaseMaker =
      absl::FunctionRef<std::shared_ptr<Lease>(const Allocation&)>;

  static absl::StatusOr<std::shared_ptr<Ledger>> Open(
      std::shared_ptr<Pool> pool, std::shared_ptr<Stream> stream, Reach reach,
      uint64_t alignment);

  // Frees every buffer. From then on their ids are foreign.
  void Close();

  const std::shared_ptr<Pool>& pool() const { return pool_; }
  const std::shared_ptr<Arena>& arena() const { return arena_; }

  template <typename Guard = BiasedLock::Guard>
  bool TryAlloc(uint64_t size, StorageId& id);
  absl::StatusOr<StorageHandle> Alloc(uint64_t size);
  // Issues an id for a buffer that an annex has given to the arena.
  StorageHandle IssueLent(Allocation allocation, bool may_sleep);
  // Issues an id for memory from another arena.
  StorageHandle IssueLeased(const std::shared_ptr<Lease>& lease);

  // Leaves the binding's slot null. TryGet declines a buffer that is lent, and
  // with an OwnerGuard one that may sleep.
  template <typename Guard = BiasedLock::Guard>
  bool TryGet(const StorageHandle& handle, StorageResource& resource);
  absl::StatusOr<StorageResource> Get(const StorageHandle& handle);

  // Declines a buffer that work may have used, if `is_capturing()`.
  template <typename Guard = BiasedLock::Guard, typename IsCapturing>
  bool TryDealloc(StorageId id, IsCapturing is_capturing);
  // `stays_in_graph`: the buffer's arena is that of the capture in progress, so
  // it can be used again there with no fence.
  absl::Status Dealloc(StorageId id, bool stays_in_graph = false);

  absl::Status Flush();
  // The same for an arena that cools its frees. Returns how many are cooling.
  size_t FlushToCool();
  // What Flush does besides releasing, for calls that use the stream.
  absl::Status Upkeep();
  // Deallocates a leased buffer, if it is still here, and flushes it alone.
  void Discard(StorageId id);
  // False if there is work left for Flush.
  bool TryFlush();

  // These are for the storage's thread. A shrunk buffer keeps its pages
  // until ReleaseTails, and past it while a borrower or a graph may use them.
  // The bindings from before the shrink then become stale. `fence` is behind
  // the stream's work so far.
  absl::Status Resize(StorageId id, uint64_t size);
  bool HasTailToRelease() const;
  void ReleaseTails(const FencePtr& fence);
  bool has_tails() const { return !tails_.empty(); }
  bool has_tail(StorageId id) const { return tails_.contains(id); }
  // Moves the buffers that have no lease, and makes every binding stale.
  absl::Status Compact(Pool::Copy copy);

  // The generation for a binding to a buffer that is not in this ledger.
  uint64_t NewGeneration();
  // Whether the binding has not been outdated, by its slot's reuse or
  // otherwise, whether its buffer is live or pending here, and whether that is
  // lent or asleep.
  struct BindingState {
    bool is_current;
    bool has_buffer;
    bool is_lent;
    bool is_asleep;
  };
  BindingState StateOf(const Binding& binding);

  std::vector<StorageId> LiveIds();

  // Why a buffer is shared, which decides what Share accepts.
  enum class Purpose {
    // A live buffer, to keep its memory.
    kHoldLive,
    // The same for a live or a pending one.
    kHoldAny,
    // A live or a pending buffer that is awake, for work on it.
    kUse,
    // A live buffer that is awake, for another stream. It is then lent.
    kLend,
  };
  // Checks the handle as Get does.
  absl::StatusOr<std::shared_ptr<Lease>> Share(const StorageHandle& handle,
                                               Purpose purpose,
                                               LeaseMaker make);
  // The same for a live buffer in a ledger whose leases are all plain.
  absl::StatusOr<std::shared_ptr<Lease>> Hold(StorageId id);
  // Makes the buffer's Get ordinary again, if `returned()` under the lock.
  void EndLending(StorageId id, absl::FunctionRef<bool()> returned);

 private:
  // The bits of Allocation::tag. Above them is the generation of the buffer's
  // latest binding, as far as it fits.
  static constexpr uint32_t kResolved = 1;
  static constexpr uint32_t kLeased = 2;
  static constexpr uint32_t kLent = 4;
  static constexpr uint32_t kStaysInGraph = 8;
  static constexpr uint32_t kMaySleep = 16;
  static constexpr int kFlagBits = 5;

  struct PendingFree {
    uint64_t id = 0;
    Allocation allocation;
  };

  struct Tail {
    // The first that was handed out after the shrink.
    uint64_t generation = 0;
    // What kept the tail last time.
    std::weak_ptr<Lease> lease;
  };

  Ledger(std::shared_ptr<Pool> pool, std::shared_ptr<Arena> arena);

  bool ReleaseTail(StorageId id, Tail& tail, const FencePtr& fence);

  // These need the lock.
  StorageId Issue(const Allocation& allocation);
  void ClaimIds();
  StorageResource Bind(const StorageHandle& handle, Allocation& allocation);
  void Defer(uint64_t id, const Allocation& allocation);
  void ReleasePending();
  void MakeRoomToDefer();
  bool ReleaseOldestPending();
  void Release(const PendingFree& free);
  void ReleaseOrCool(const PendingFree& free);
  void ReleaseLease(const PendingFree& free);
  PendingFree* FindPending(StorageId id);
  absl::StatusOr<Allocation*> FindChecked(const StorageHandle& handle);
  absl::Status IdError(StorageId id);
  bool IsAsleep(const Allocation& allocation);
  absl::Status CheckAwake(StorageId id, const Allocation& allocation);

  const std::shared_ptr<Arena> arena_;
  uint64_t next_id_ = 0;
  uint64_t next_generation_ = 0;
  // Never full. Past kBindingRingSize entries, a heap with the oldest binding
  // on top.
  Stack<PendingFree> pending_;
  // How many of them are in heap order.
  size_t heaped_ = 0;
  BufferTable<0> buffers_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Lease>> leases_;
  absl::flat_hash_map<StorageId, Tail> tails_;
  // The first good generation, for buffers that have lately lost a tail.
  absl::flat_hash_map<StorageId, uint64_t> shortened_;
  std::vector<StorageId> id_blocks_;
  const std::shared_ptr<Pool> pool_;
};

[[gnu::always_inline]] inline StorageId Ledger::Issue(
    const Allocation& allocation) {
  const uint64_t id = next_id_++;
  if (ABSL_PREDICT_FALSE(next_id_ % kIdsPerBlock == 0)) ClaimIds();
  buffers_.Insert(id, allocation);
  return {id};
}

template <typename Guard>
[[gnu::always_inline]] inline bool Ledger::TryAlloc(uint64_t size,
                                                    StorageId& id) {
  Arena& arena = *arena_;
  const Guard guard(arena.lock());
  Allocation allocation;
  if (!guard.held() || !arena.TryAllocate(size, allocation)) return false;
  id = Issue(allocation);
  return true;
}

[[gnu::always_inline]] inline StorageResource Ledger::Bind(
    const StorageHandle& handle, Allocation& allocation) {
  const uint64_t generation = next_generation_++;
  allocation.tag = static_cast<uint32_t>(generation << kFlagBits) |
                   (allocation.tag & (kLeased | kLent | kMaySleep)) | kResolved;
  return {allocation.address + handle.offset,
          handle.offset,
          handle.size,
          {nullptr, generation, handle.id}};
}

template <typename Guard>
[[gnu::always_inline]] inline bool Ledger::TryGet(const StorageHandle& handle,
                                                  StorageResource& resource) {
  const Guard guard(arena_->lock());
  if (!guard.held()) return false;
  // The owner's way calls nothing, and so has no registers to save.
  constexpr bool kAsOwner = std::is_same_v<Guard, BiasedLock::OwnerGuard>;
  Allocation* allocation = kAsOwner ? buffers_.FindRecent(handle.id.value)
                                    : buffers_.Find(handle.id.value);
  if (ABSL_PREDICT_FALSE(
          allocation == nullptr ||
          (allocation->tag & (kAsOwner ? kLent | kMaySleep : kLent)) != 0 ||
          !RangeFits(handle.offset, handle.size, allocation->size))) {
    return false;
  }
  if (!kAsOwner && (allocation->tag & kMaySleep) != 0 &&
      IsAsleep(*allocation)) {
    return false;
  }
  resource = Bind(handle, *allocation);
  return true;
}

[[gnu::always_inline]] inline void Ledger::Defer(uint64_t id,
                                                 const Allocation& allocation) {
  PendingFree& free = pending_.Push();
  free.id = id;
  CopyFields(free.allocation, allocation);
  if (ABSL_PREDICT_FALSE(pending_.full())) MakeRoomToDefer();
}

template <typename Guard, typename IsCapturing>
[[gnu::always_inline]] inline bool Ledger::TryDealloc(
    StorageId id, IsCapturing is_capturing) {
  const Guard guard(arena_->lock());
  if (!guard.held()) return false;
  // Nearly every buffer has been resolved, so the question is asked first.
  const auto ask = [is_capturing] {
    return is_capturing() ? kLeased | kResolved : kLeased;
  };
  const auto take =
      [this, id](const Allocation& allocation, uint32_t unusual)
          __attribute__((always_inline)) {
            if (ABSL_PREDICT_FALSE((allocation.tag & unusual) != 0))
              return false;
            arena_->Kill(allocation);
            Defer(id.value, allocation);
            return true;
          };
  return buffers_.TakeIf(id.value, ask, take);
}

[[gnu::always_inline]] inline void Ledger::Release(const PendingFree& free) {
  if (ABSL_PREDICT_FALSE((free.allocation.tag & kLeased) != 0)) {
    ReleaseLease(free);
  } else {
    arena_->Free(free.allocation);
  }
}

[[gnu::always_inline]] inline void Ledger::ReleasePending() {
  for (const PendingFree& free : pending_) Release(free);
  pending_.Clear();
  heaped_ = 0;
}

[[gnu::always_inline]] inline bool Ledger::TryFlush() {
  const BiasedLock::OwnerGuard guard(arena_->lock());
  if (!guard.held()) return false;
  ReleasePending();
  return !arena_->NeedsUpkeep();
}

[[gnu::always_inline]] inline void Ledger::ReleaseOrCool(
    const PendingFree& free) {
  if ((free.allocation.tag & (kResolved | kLeased)) == kResolved &&
      free.allocation.size > 0 && arena_->cools()) {
    arena_->cooling().push_back(free.allocation);
  } else {
    Release(free);
  }
}

[[gnu::always_inline]] inline size_t Ledger::FlushToCool() {
  Arena& arena = *arena_;
  const BiasedLock::Guard guard(arena.lock());
  if (!guard.held()) return 0;
  for (const PendingFree& free : pending_) ReleaseOrCool(free);
  pending_.Clear();
  heaped_ = 0;
  return arena.cooling().size();
}

inline absl::Status Ledger::Upkeep() {
  const BiasedLock::Guard guard(arena_->lock());
  return guard.held() && arena_->NeedsUpkeep() ? pool_->Upkeep(*arena_)
                                               : absl::OkStatus();
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_LEDGER_H_
