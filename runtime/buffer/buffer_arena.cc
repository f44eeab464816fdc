#include "stowage/runtime/buffer/buffer_arena.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/pool.h"
#include "stowage/runtime/statistics.h"

namespace stowage {

struct BufferArena::State {
  Buffer buffer;
  uint64_t alignment = 0;
  uint64_t capacity = 0;
  std::mutex mutex;
  Heap heap;
  uint64_t used = 0;
};

class BufferArena::Piece {
 public:
  Piece(std::shared_ptr<State> state, BlockId block)
      : state_(std::move(state)), block_(block) {}
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;

  ~Piece() {
    const std::lock_guard lock(state_->mutex);
    state_->used -= state_->heap.range(block_).size();
    state_->heap.Free(block_);
  }

 private:
  const std::shared_ptr<State> state_;
  const BlockId block_;
};

absl::StatusOr<BufferArena> BufferArena::Create(Buffer buffer,
                                                uint64_t alignment) {
  STOWAGE_RETURN_IF_ERROR(Pool::CheckAlignment(alignment));
  const Region& region = buffer.region();
  const Range usable = Range{region.address, region.address + region.size}
                           .AlignedTo(alignment)
                           .Front(Heap::kMaxBlockSize);
  auto state = std::make_shared<State>();
  state->buffer = std::move(buffer);
  state->alignment = alignment;
  state->capacity = usable.size();
  if (!usable.empty()) state->heap.Add(usable);
  return BufferArena(std::move(state));
}

BufferArena::BufferArena(std::shared_ptr<State> state)
    : state_(std::move(state)) {}

absl::StatusOr<Buffer> BufferArena::Alloc(uint64_t size) const {
  const Buffer& whole = state_->buffer;
  if (size == 0) return whole.Slice(0, 0);
  if (size > capacity()) {
    return MakeError(ErrorKind::kNeverFits,
                     absl::StrCat(size, " bytes can never fit: the arena has ",
                                  FormatBytes(capacity())));
  }
  const uint64_t padded = RoundUp(size, state_->alignment);
  const std::lock_guard lock(state_->mutex);
  Heap& heap = state_->heap;
  BlockId fit = heap.Find(padded);
  if (fit == kNoBlock) {
    // Find looks at only one block of the size's own bin.
    heap.ForEachFree(padded, [&](BlockId id, Range) { fit = id; });
  }
  if (fit == kNoBlock) {
    return MakeError(
        ErrorKind::kOutOfMemory,
        absl::StrCat("the arena has no free run of ", FormatBytes(size), ": ",
                     FormatBytes(capacity() - state_->used), " of ",
                     FormatBytes(capacity()), " are free"));
  }
  const Range range = heap.range(fit).Front(padded);
  state_->used += padded;
  return Buffer({range.begin, size, whole.kind(), whole.region().context},
                std::make_shared<Piece>(state_, heap.Carve(fit, range)),
                typeid(Piece), whole.traits(), &whole);
}

uint64_t BufferArena::capacity() const { return state_->capacity; }

uint64_t BufferArena::free_bytes() const {
  const std::lock_guard lock(state_->mutex);
  return capacity() - state_->used;
}

}  // namespace stowage
