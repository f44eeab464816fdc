// The memory that CUDA graphs own.

#ifndef STOWAGE_CUDA_BACKEND_GRAPH_MEMORY_H_
#define STOWAGE_CUDA_BACKEND_GRAPH_MEMORY_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/shared_buffer.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// An arena that only captures allocate from. It closes with the last graph that
// has it.
class GraphArena;

// Graphs that use the same memory for their temporaries, because the embedder
// never runs two of them at once. It keeps no memory alive. Thread-safe.
class GraphGroup {
 private:
  friend class GraphMemory;

  std::mutex mutex_;
  std::vector<std::weak_ptr<GraphArena>> arenas_;
};

// What one graph keeps until it and its executables are gone. Thread-safe.
class GraphMemory {
 public:
  GraphMemory(std::shared_ptr<Pool> pool, uint64_t capture);
  ~GraphMemory();

  uint64_t capture() const { return capture_; }

  // A buffer for work captured on the stream that `owner` serves. The streams
  // of a capture run side by side, so each has its own arena. See
  // Pool::Allocate for `donor`; `group` may be null.
  absl::StatusOr<std::shared_ptr<SharedBuffer>> Allocate(
      uint64_t size, const std::shared_ptr<Arena>& owner, Arena* donor,
      GraphGroup* group);

  // Whether the buffer came from Allocate for `owner`, so that later work on
  // that stream in this capture may have its memory.
  bool IsTemporary(const SharedBuffer& buffer, const Arena& owner);

  // Keeps a buffer or an event that the graph refers to.
  void Hold(std::shared_ptr<void> thing);

  // A storage that is destroyed during the capture leaves an event of the
  // capture behind, for later users of its buffers and borrows to wait on.
  void SetLastEventOf(const std::shared_ptr<Arena>& owner,
                      std::shared_ptr<CudaEvent> event);
  // Null if it has left none.
  std::shared_ptr<CudaEvent> LastEventOf(const Arena& owner);

 private:
  std::shared_ptr<Arena> ArenaFor(const Arena& owner, GraphGroup* group);

  const std::shared_ptr<Pool> pool_;
  const uint64_t capture_;
  std::mutex mutex_;
  absl::flat_hash_map<const Arena*, std::shared_ptr<GraphArena>> arenas_;
  absl::flat_hash_set<std::shared_ptr<void>> held_;
  absl::flat_hash_map<const Arena*, std::shared_ptr<CudaEvent>> last_events_;
};

// Finds the GraphMemory of captures that nobody announced. Thread-safe.
class CaptureRegistry {
 public:
  explicit CaptureRegistry(std::shared_ptr<Pool> pool);

  // Null unless `stream` is being captured. The first call for a capture ties
  // the memory's life to the graph's.
  absl::StatusOr<std::shared_ptr<GraphMemory>> Observe(
      const CudaStream& stream);
  // The same for an arena's stream, on any thread. Null once that is gone.
  absl::StatusOr<std::shared_ptr<GraphMemory>> ObserveStreamOf(Arena& arena);
  // The same for a capture that is known to be active.
  absl::StatusOr<std::shared_ptr<GraphMemory>> Join(const Context& context,
                                                    const Capture& capture);

  // These come in calls that use `stream`.
  void SetGroup(const Driver& driver, CUstream stream,
                std::shared_ptr<GraphGroup> group);
  std::shared_ptr<GraphGroup> GroupOf(const Driver& driver, CUstream stream);
  // Drops the group of a destroyed stream that had the same handle. For an
  // explicit stream, that can be told only outside a capture.
  void ForgetEarlierStream(const Driver& driver, CUstream stream);

 private:
  struct Membership {
    std::shared_ptr<GraphGroup> group;
    std::optional<uint64_t> stream_id;
  };

  const std::shared_ptr<Pool> pool_;
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<GraphMemory>> graphs_;
  size_t prune_at_ = 0;
  absl::flat_hash_map<const void*, Membership> groups_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_GRAPH_MEMORY_H_
