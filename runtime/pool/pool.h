// What the arenas of one device share: the limit, the statistics, the
// out-of-memory ladder, and the memory that is on its way between streams.

#ifndef STOWAGE_RUNTIME_POOL_POOL_H_
#define STOWAGE_RUNTIME_POOL_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/broker.h"
#include "stowage/runtime/pool/fence_queue.h"
#include "stowage/runtime/pool/fork.h"
#include "stowage/runtime/pool/tracker.h"
#include "stowage/runtime/pool/usage.h"

namespace stowage {

// Free memory is in one of three places:
//
//   an arena   its stream may use it at once
//   limbo      taken from an arena, and waiting for that stream's fence
//   settled    no queued work can touch it, so any stream may have it
//
// A subclass says where memory comes from and keeps the settled part.
// Thread-safe. Callers hold no arena's lock, unless a method says so.
class Pool : public MemoryPool, public std::enable_shared_from_this<Pool> {
 public:
  // The key of no stream, for a buffer whose work only a drain is behind.
  static constexpr uint64_t kLostStream = ~uint64_t{0};

  // A freed buffer that goes back to `arena` once `fences` have passed.
  struct Retiree {
    std::shared_ptr<Arena> arena;
    Allocation allocation;
    // The stream that allocated it, which the arena may have outlived; 0 once
    // that is accounted for.
    uint64_t stream_key = 0;
    FenceSet fences;
    // Further buffers of the arena's, which wait for the same fences.
    std::vector<Allocation> companions;

    // The caller holds the arena's lock.
    void Free() const {
      arena->Free(allocation);
      for (const Allocation& companion : companions) arena->Free(companion);
    }

    // Whether only a drain is behind the allocating stream's work.
    bool LostItsStream() const {
      return stream_key != 0 && stream_key != arena->clock().key();
    }
  };

  // Whether `alignment` is a power of two from kMinAlignment to kGranule.
  static absl::Status CheckAlignment(uint64_t alignment);

  std::shared_ptr<Arena> OpenArena(std::shared_ptr<Stream> stream, Reach reach,
                                   uint64_t alignment);
  // Nothing will allocate from `arena` again, and its stream is not touched
  // after this call. Leases on it stay good.
  void CloseArena(Arena& arena);
  // The arena's stream was destroyed, perhaps with work still queued, and the
  // arena now serves `stream`.
  void RestartArena(Arena& arena, std::shared_ptr<Stream> stream);

  // The slow path, for a size that is not 0. A graph's arena may name a `donor`
  // whose free memory it can use: that of the stream that is being captured.
  absl::StatusOr<Allocation> Allocate(Arena& arena, uint64_t size,
                                      Arena* donor = nullptr);

  // Trims, moves blocks of `arena` so that more pages fall empty, and trims
  // again. `copy` queues a copy on the arena's stream. `movable` lists the live
  // blocks that may move, which are updated in place. Both run under the locks.
  using Copy = absl::FunctionRef<absl::Status(uint64_t to, uint64_t from,
                                              uint64_t size)>;
  using ListMovable = absl::FunctionRef<std::vector<Allocation*>()>;
  absl::Status Compact(Arena& arena, Copy copy, ListMovable movable);

  // Does what Arena::NeedsUpkeep asks for, or leaves it for a later call. The
  // caller holds the arena's lock, in a call that uses its stream.
  virtual absl::Status Upkeep(Arena& arena);

  // May be called under an arena's lock.
  void Retire(Retiree retiree);
  // Retires the arena's cooling buffers behind its stream's next fence. The
  // caller holds the arena's lock.
  void RetireCooling(const std::shared_ptr<Arena>& arena);

  bool inherited() const { return process_.inherited(); }

  static Pool& Of(MemoryPool& pool) { return static_cast<Pool&>(pool); }
  Tracker& tracker() { return tracker_; }

  // For a Broker, in pool_broker.cc. The first two come before any other use.

  // Opens the stock: an arena that no statistic or tracking counts.
  std::shared_ptr<Arena> OpenStock(std::shared_ptr<Stream> stream);
  void SetBroker(std::unique_ptr<Broker> broker) {
    broker_ = std::move(broker);
  }
  // Null if there is none.
  Broker* broker() const { return broker_.get(); }
  // The ladder, short of the user's handler. Empty if there is no room.
  absl::StatusOr<std::optional<Allocation>> TryAllocateStock(uint64_t size);
  // Gives lenders the freed buffers that other streams and graphs are done
  // with.
  void Collect(const Arena& caller);
  // The same after a wait for the device, which passes all streams' fences.
  absl::Status CollectAfterDrain();
  // Collect and Upkeep, on any thread, after a lease on a storage's buffer was
  // dropped. Does nothing if there is no broker.
  void HurryToBroker(Arena& arena);

  // The most that the pool can hold.
  uint64_t ceiling() const { return std::min(capacity_, limit()); }

  struct View {
    std::vector<Arena*> arenas;
    std::vector<Range> pages;
    Statistics statistics;
  };
  // Calls `look` with the pool and all its arenas locked. If that turns the
  // tracker on, they report to it from then on.
  void Watch(absl::FunctionRef<void(const View&)> look);

  absl::Status SetLimit(uint64_t bytes) final;
  uint64_t limit() const final { return limit_; }
  absl::Status Preallocate(uint64_t bytes) final;
  absl::Status Trim() final;
  void SetOutOfMemoryHandler(OutOfMemoryHandler handler) final;
  Statistics statistics() final;
  void ResetPeaks() final;

 protected:
  // The rungs of the out-of-memory ladder.
  enum class Effort {
    // Large free blocks whose fences have passed, then growth.
    kCalm,
    // Also caches and fragments, then waits for other streams' frees.
    kPressed,
    // Also waits for the streams that borrowed freed buffers.
    kForced,
    // After the host has waited for the whole device.
    kDrained,
  };

  struct Request {
    Arena& arena;
    Arena* donor;
    uint64_t size;
    Effort effort;
    // No other arena has allocated since this one last came here.
    bool alone;
  };

  // Empty if there is no room.
  using Provided = absl::StatusOr<std::optional<Allocation>>;
  using Limbo = FenceQueue<std::vector<Range>>;

  explicit Pool(uint64_t capacity);
  // The first thing that a subclass's destructor does.
  void DropBroker();

  // All of these run under mutex(), but for DrainDevice.

  // Tries one rung. The arena and the donor are locked.
  virtual Provided Provide(const Request& request) = 0;
  virtual void Settle(Range range) = 0;
  // Makes the pool hold `bytes` more. False if there is no room.
  virtual absl::StatusOr<bool> Reserve(uint64_t bytes) = 0;
  // Called for each open arena, locked, before a trim drains the device.
  virtual void PrepareForTrim(Arena& /*arena*/) {}
  virtual absl::Status ReleaseSettled() = 0;
  // The middle step of Compact. The arena is locked.
  virtual absl::Status Pack(Arena& /*arena*/, Copy /*copy*/,
                            const std::vector<Allocation*>& /*movable*/) {
    return absl::OkStatus();
  }
  // Lets lenders take back what has passed its fences. `drain` is null, or
  // the fence of a drain that is about to start.
  virtual void CollectLent(const FencePtr& /*drain*/) {}
  // Waits for all work queued so far, without harm to any capture.
  virtual absl::Status DrainDevice() = 0;
  // Fills in held_bytes, peak_held_bytes, remaps and driver_calls, and adds
  // what is pending outside the arenas.
  virtual void ReadHeld(Statistics& statistics) = 0;
  virtual void ResetPeakHeld() = 0;
  // The runs of held memory in order, if the subclass knows where they are.
  virtual std::vector<Range> HeldRanges() { return {}; }

  // Moves other arenas' free memory to limbo, and settles what has passed.
  // Returns whether that made `is_enough` true. A calm harvest starts with the
  // blocks of `first_size` or more: the holes among a stream's own buffers are
  // many to move, and another stream's buffers in them would pin its pages.
  bool Harvest(const Arena* caller, const Arena* donor, Effort effort,
               uint64_t first_size, absl::FunctionRef<bool()> is_enough);
  // Memory of the request's donor has gone to the request's arena.
  void NoteDonation(const Request& request);
  // A small heap that spares less is left alone unless the pool is pressed.
  uint64_t small_heap_allowance() const;

  std::mutex& mutex() { return mutex_; }
  Limbo& limbo() { return limbo_; }
  // The highest live total since the last trim, with the request at hand.
  uint64_t demand() const { return demand_; }
  // What that would be with `size` more bytes live.
  uint64_t DemandWith(uint64_t size);
  // The most that Preallocate has asked for since the last trim. Only a lack of
  // room takes the pool below it.
  uint64_t preallocated() const { return preallocated_; }

  // Ticks the clocks that are waited for, and settles what has passed.
  void Reclaim(const Arena* caller, Effort effort);
  // These let go of `lock` while they wait for the device.
  absl::Status Drain(std::unique_lock<std::mutex>& lock);
  // Drains once much memory waits for nothing else: that which destroyed
  // streams, exited threads and closed graph heaps have left.
  absl::Status DrainIfMuchIsStranded(std::unique_lock<std::mutex>& lock);
  absl::Status TrimLocked(std::unique_lock<std::mutex>& lock);

  // These two need no lock.
  absl::Status CheckFits(uint64_t size) const;
  // Repeats `attempt`, which is false if there is no room for `size` bytes, for
  // as long as the user's handler asks.
  absl::Status RetryWithHandler(
      uint64_t size, absl::FunctionRef<absl::StatusOr<bool>()> attempt);

 private:
  class DrainEvent;

  struct Member {
    std::shared_ptr<Arena> arena;
    bool closed = false;
    // Counts of its allocations: at the last harvest, and up to which it is
    // left alone if it is busy.
    uint64_t seen_allocations = 0;
    uint64_t spared_until = 0;
    // Closed only: its free memory is settled once these have passed.
    FenceSet gate;
    // Closed only: its padded bytes when it was last emptied.
    std::optional<uint64_t> emptied_at;
  };

  // An arena that one harvest takes from.
  struct Supplier {
    Arena* arena;
    bool may_tick;
    // Whether its clock has heard of the harvest.
    bool told = false;
  };

  // In pool.cc.
  absl::StatusOr<Allocation> ClimbAndRetry(Arena& arena, uint64_t size,
                                           Arena* donor);
  Provided Climb(Arena& arena, Arena* donor, uint64_t size);
  bool IsAlone(const Arena& arena);
  absl::Status OutOfMemoryError(uint64_t size);
  Statistics ReadStatistics();
  Member& MemberOf(const Arena& arena);

  // In pool_harvest.cc.
  uint64_t least_tail() const;
  void LimitTail(Arena& arena);
  bool IsBusy(Member& member) const;
  bool TakeFrom(Supplier& supplier, uint64_t min_size, bool calm);

  // In pool_reclaim.cc.
  static bool MayTick(Arena& arena, const Arena* caller, Effort effort);
  void RetireAllCooling();
  void ReturnRetirees();
  void Route(Retiree retiree);
  void EmptyClosedArenas();
  bool SettlePassed();
  absl::Status ForceRetirees(Arena& caller);
  absl::StatusOr<bool> Force(const Retiree& retiree, Arena& caller);
  void SendToLimbo(FencePtr fence, std::vector<Range> ranges);
  void TickWithDrain(Arena& arena);
  void RenewDrainFence();
  static std::vector<Range> RemoveAll(Arena& arena);

  const uint64_t capacity_;
  const ProcessMark process_;
  std::atomic<uint64_t> limit_{kNoLimit};
  PeakTracker peak_;
  Tracker tracker_;
  PeakTracker stock_peak_;
  std::shared_ptr<Arena> stock_;
  std::unique_ptr<Broker> broker_;

  std::mutex mutex_;
  std::vector<Member> members_;
  Limbo limbo_;
  FenceQueue<Retiree> quarantine_;
  uint64_t demand_ = 0;
  uint64_t preallocated_ = 0;
  // The peak that demand_ has already taken in.
  uint64_t seen_peak_ = 0;
  // Who last came for memory, and how often the others had allocated by then.
  std::pair<const Arena*, uint64_t> last_visit_;
  uint64_t departed_allocations_ = 0;
  OutOfMemoryHandler handler_;

  // Stand behind all the work queued before the next drain starts: the only
  // fence that a destroyed stream can have.
  std::shared_ptr<Event> drain_event_;
  FencePtr drain_fence_;
  // What has been put behind them.
  uint64_t stranded_bytes_ = 0;
  uint64_t next_drain_ = 0;
  const std::shared_ptr<std::atomic<uint64_t>> finished_drain_;

  // Takes no other lock.
  std::mutex inbox_mutex_;
  std::vector<Retiree> inbox_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_POOL_H_
