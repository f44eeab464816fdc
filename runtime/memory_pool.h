// What an embedder can ask of the pool behind its storages.

#ifndef STOWAGE_RUNTIME_MEMORY_POOL_H_
#define STOWAGE_RUNTIME_MEMORY_POOL_H_

#include <cstdint>
#include <functional>
#include <limits>

#include "absl/status/status.h"
#include "stowage/runtime/statistics.h"

namespace stowage {

inline constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

// Any thread may call these at any time.
class MemoryPool {
 public:
  // Called, with no lock held, just before an allocation of `size` bytes fails
  // for lack of memory. It may call anything, also on the storage that is
  // allocating: free, flush, compact, or copy buffers out to another pool.
  // Returning true tries the allocation again.
  using OutOfMemoryHandler = std::function<bool(uint64_t size)>;

  virtual ~MemoryPool() = default;

  // Caps the held bytes. If the pool holds more, it trims; if it still does,
  // the call fails with kOutOfMemory and the old limit stays.
  virtual absl::Status SetLimit(uint64_t bytes) = 0;
  virtual uint64_t limit() const = 0;

  // Grows the pool until it holds at least `bytes`.
  virtual absl::Status Preallocate(uint64_t bytes) = 0;

  // Waits for the device, then gives back every page that no buffer uses.
  // Handles and pointers stay good.
  virtual absl::Status Trim() = 0;

  virtual void SetOutOfMemoryHandler(OutOfMemoryHandler handler) = 0;

  virtual Statistics statistics() = 0;

  // Sets the peaks to the current figures.
  virtual void ResetPeaks() = 0;

 private:
  // The one implementation, which runtime/tracking relies on.
  friend class Pool;
  MemoryPool() = default;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_MEMORY_POOL_H_
