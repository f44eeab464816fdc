#ifndef STOWAGE_CUDA_BACKEND_CHECK_BUFFERS_IN_USE_H_
#define STOWAGE_CUDA_BACKEND_CHECK_BUFFERS_IN_USE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "stowage/cuda_backend/check/guarded_buffer.h"
#include "stowage/runtime/pool/fence.h"

namespace stowage {

// The guarded buffers that work may still write: the live ones, and the freed
// ones whose fences have not passed. Thread-safe, and may be called under an
// arena's lock.
class BuffersInUse {
 public:
  void Add(GuardedBuffer buffer);
  // These two need a live buffer's address.
  void SetId(uint64_t address, uint64_t id);
  void Free(uint64_t address, FencePtr fence);

  // Offers `poison` each buffer that was freed since the stream's last tick and
  // is not poisoned yet, to queue the fill on that stream.
  enum class Fill {
    kNotQueued,
    // The buffer's fence will be behind it.
    kQueued,
    // A graph may run it at any time, so the buffer is in use for good.
    kPerhapsCaptured,
  };
  void PoisonLatestFrees(uint64_t stream_key,
                         absl::FunctionRef<Fill(Range)> poison);

  // Takes out the freed buffers whose fences have passed.
  std::vector<GuardedBuffer> TakePassed();
  // Takes out the oldest buffer of exactly `size` bytes that the stream has
  // freed, if its freed blocks have more than `spare` bytes in all.
  std::optional<GuardedBuffer> TakeFreed(uint64_t stream_key, uint64_t size,
                                         uint64_t spare);

  // A copy, in which none counts as poisoned: its fill may not have run yet.
  std::vector<GuardedBuffer> All();

 private:
  struct Freed {
    GuardedBuffer buffer;
    FencePtr fence;
  };

  // One stream's, oldest first.
  struct Line {
    std::deque<Freed> freed;
    uint64_t bytes = 0;
  };

  std::mutex mutex_;
  // Both are ordered, so that the same calls give the same reports every time.
  absl::btree_map<uint64_t, GuardedBuffer> live_;
  std::map<uint64_t, Line> lines_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_BUFFERS_IN_USE_H_
