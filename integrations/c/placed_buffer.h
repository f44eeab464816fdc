#ifndef STOWAGE_INTEGRATIONS_C_PLACED_BUFFER_H_
#define STOWAGE_INTEGRATIONS_C_PLACED_BUFFER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage::c {

// What the shares of a stowage_buffer with a placement have in common. Other
// libraries use their bytes unchecked, so it knows how far they reach.
// Thread-safe.
class PlacedBuffer : public std::enable_shared_from_this<PlacedBuffer> {
 public:
  static absl::StatusOr<std::shared_ptr<PlacedBuffer>> Create(
      const MemoryPool* pool, uint64_t size,
      const stowage_placement& placement);

  // For Create.
  PlacedBuffer(const MemoryPool* pool, std::shared_ptr<SleepGroup> group,
               StorageId id, Buffer whole, uint64_t size);

  // All of it, at its present size.
  Buffer Current() const;

  // While the result lives, no shrink takes any of `part`.
  absl::StatusOr<std::shared_ptr<void>> Hold(const Buffer& part);

  absl::Status Resize(uint64_t size);
  // SleepGroup::KeepAwake, if it has a group.
  absl::StatusOr<std::shared_ptr<void>> KeepAwake() const;
  // Fails unless `part` is all of it.
  absl::StatusOr<Export> ExportWhole(const Buffer& part) const;

 private:
  // Gives the bytes past `size` up, unless they are held.
  absl::Status Withdraw(uint64_t size);
  absl::Status Shrink(CudaStorage& storage, uint64_t size);
  absl::Status Grow(CudaStorage& storage, uint64_t size);

  const MemoryPool* const pool_;
  // May be null.
  const std::shared_ptr<SleepGroup> group_;
  const StorageId id_;
  // Frees the id, and reaches to the max_size.
  const Buffer whole_;

  // Takes no other lock, and is never held in a wait.
  std::mutex mutex_;
  // Changes only within WithStorageOf.
  std::atomic<uint64_t> size_;
  // Of the held parts, as offsets.
  std::multiset<uint64_t> ends_;
};

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_PLACED_BUFFER_H_
