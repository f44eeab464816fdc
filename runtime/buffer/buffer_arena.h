#ifndef STOWAGE_RUNTIME_BUFFER_BUFFER_ARENA_H_
#define STOWAGE_RUNTIME_BUFFER_BUFFER_ARENA_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"

namespace stowage {

// Hands out pieces of one buffer, and never grows: register the buffer once,
// and every piece is registered. A piece comes back as soon as its last view is
// gone, so keep it while work that no Copier queued still uses it. Pieces may
// outlive the arena. Thread-safe.
class BufferArena {
 public:
  // Pieces start on multiples of `alignment`, a power of two from 256 bytes to
  // 2 MiB; the buffer's ragged ends go unused.
  static absl::StatusOr<BufferArena> Create(Buffer buffer,
                                            uint64_t alignment = 256);

  // Fails with kNeverFits or kOutOfMemory.
  absl::StatusOr<Buffer> Alloc(uint64_t size) const;

  uint64_t capacity() const;
  uint64_t free_bytes() const;

 private:
  struct State;
  class Piece;

  explicit BufferArena(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_BUFFER_ARENA_H_
