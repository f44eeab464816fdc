#ifndef STOWAGE_CUDA_BACKEND_CHECK_GUARDED_BUFFER_H_
#define STOWAGE_CUDA_BACKEND_CHECK_GUARDED_BUFFER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/inlined_vector.h"
#include "stowage/runtime/pool/arena.h"
#include "stowage/runtime/pool/range.h"
#include "stowage/runtime/pool/tracker.h"

namespace stowage {

// The least that lies between a buffer and each end of its block.
inline constexpr uint64_t kGuardBytes = 8 << 10;

// A user's buffer inside a larger block, the rest of which is poison.
struct GuardedBuffer {
  // The size of a block for a buffer of `arena`'s.
  static uint64_t BlockSizeFor(const Arena& arena, uint64_t size);
  static GuardedBuffer In(const Allocation& block, const Arena& arena,
                          uint64_t size);

  // The parts that nothing may write, in order: the two guards, and between
  // them the buffer once it is `poisoned`.
  absl::InlinedVector<Range, 3> Forbidden() const;

  // One line about a write to `written`, which is within one of those parts.
  std::string Describe(Range written) const;

  Allocation block;
  Range bytes;
  // 0 for a pointer.
  uint64_t id = 0;
  // Null if it has none.
  std::shared_ptr<const Label> label;
  // It has been freed, and filled with poison.
  bool poisoned = false;
  // An earlier temporary of the same graph had the block too.
  bool reused = false;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_GUARDED_BUFFER_H_
