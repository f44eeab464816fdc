// Memory for the buffers that grow, sleep or are shared. Pages map whole, and
// export must be asked for when a page is made, so these cannot lie among the
// pool's other buffers.

#ifndef STOWAGE_RUNTIME_POOL_ANNEX_H_
#define STOWAGE_RUNTIME_POOL_ANNEX_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/annex_pages.h"
#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/fence_queue.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/lender.h"

namespace stowage {

class PagePool;

// Addresses of its own, with pages only where its buffers are. The pages count
// towards the pool's held bytes and its limit, and go back to the driver once
// the work on a freed buffer has passed.
//
// PagePool::OpenAnnex makes one, and the pool owns it. Thread-safe, under the
// pool's mutex: callers hold no arena's lock, unless a method says so. Methods
// that take pages go down the pool's ladder, and change nothing if they fail.
class Annex final : public Lender {
 public:
  enum class Use {
    kPrivate,
    // A buffer is one exportable page, which no other buffer ever has.
    kExport,
  };

  Annex(PagePool& pool, Use use, std::string label);
  // No work uses the memory.
  ~Annex() override;

  // No buffer will be placed again. The pool destroys the annex with its last.
  void Close();

  // A buffer that `arena` counts as its own. It can be resized if `max_size`,
  // which is then at least `size`, is not 0.
  absl::StatusOr<Allocation> Allocate(Arena& arena, uint64_t size,
                                      uint64_t max_size);
  // The same for memory that `owner` keeps mapped. That is dropped, under the
  // pool's mutex, once the work on the freed buffer has passed. Fails if
  // the annex still has a buffer at that address.
  absl::StatusOr<Allocation> Import(Arena& arena, Range range,
                                    std::shared_ptr<void> owner);

  void TakeBack(uint64_t address, FencePtr fence) override;
  Annex* AsAnnex() override { return this; }

  // Makes the first `size` bytes of a buffer usable. Pages beyond them stay
  // until Shorten, which gives them back behind `fences`.
  absl::Status Resize(uint64_t address, uint64_t size);
  void Shorten(uint64_t address, FenceSet fences);

  // The page of a kExport buffer; of size 0 if none starts at `address`. That
  // of a freed one is found until its work has passed.
  Page PageAt(uint64_t address);

  // Sleep. One thread at a time may use the four methods after these two.

  // Need no lock.
  bool asleep() const { return asleep_; }
  absl::Status CheckAwake(absl::string_view what) const override;

  // Puts the annex to sleep, if it was not, and waits for the device. Returns
  // its pages, none of which is dropped before Unfreeze.
  absl::StatusOr<std::vector<Range>> Freeze();
  // Gives the memory of all pages back.
  absl::Status Vacate();
  // Gives each page memory again, and calls `restore` on it with no lock held.
  absl::Status Refill(const std::vector<Range>& pages,
                      absl::FunctionRef<absl::Status(Range)> restore);
  void Unfreeze(bool asleep);

  // For the pool, under its mutex.

  AnnexPages& pages() { return pages_; }
  // What its buffers would hold if none slept and none were imported.
  uint64_t nominal_size() const { return pages_.size() + imported_; }
  // The bytes that shrunk buffers have given up, and whose pages still wait.
  // A buffer may have grown back over a tail, which then takes no page.
  uint64_t tail_bytes() const {
    return std::min(tail_bytes_, pages_.size() - placed_bytes_);
  }
  // Drops the pages that freed buffers had, as far as their fences have passed.
  // Tails wait for `drain` instead, unless it is null.
  void Collect(const FencePtr& drain);
  bool IsFinished() const { return closed_ && buffers_.empty() && holds_ == 0; }

 private:
  struct Placed {
    BlockId block;
    // 0 if the buffer cannot be resized.
    uint64_t max_size;
    uint64_t size;
    // At least `size`.
    uint64_t claimed;
    // Only of an imported buffer, which has no block and no pages.
    std::shared_ptr<void> owner;
  };

  // All of the buffer at `range.begin` if `range` is empty, else a buffer's
  // tail.
  struct Returned {
    Range range;
    FenceSet fences;
  };

  absl::StatusOr<uint64_t> Place(uint64_t size, uint64_t max_size,
                                 uint64_t alignment);
  absl::StatusOr<BlockId> TakeAddresses(uint64_t size, uint64_t alignment);
  absl::StatusOr<bool> TryClaim(Range range);
  void SetSize(Placed& buffer, uint64_t size);
  void Route(Returned returned);

  PagePool& pool_;
  const Use use_;
  const std::string label_;
  std::atomic<bool> asleep_{false};

  bool frozen_ = false;
  bool closed_ = false;
  AnnexPages pages_;
  std::vector<Range> reserved_;
  Heap addresses_;
  absl::flat_hash_map<uint64_t, Placed> buffers_;
  FenceQueue<Returned> waiting_;
  // The tails that wait, and the resizes in progress.
  uint64_t holds_ = 0;
  uint64_t tail_bytes_ = 0;
  // The sizes of the buffers that are not imported.
  uint64_t placed_bytes_ = 0;
  uint64_t imported_ = 0;

  // Takes no other lock.
  std::mutex inbox_mutex_;
  std::vector<Returned> inbox_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ANNEX_H_
