// Where a pool's memory is at one moment. Needs no scope or recording.

#ifndef STOWAGE_RUNTIME_TRACKING_SNAPSHOT_H_
#define STOWAGE_RUNTIME_TRACKING_SNAPSHOT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "stowage/runtime/memory_pool.h"
#include "stowage/runtime/statistics.h"

namespace stowage {

struct Snapshot {
  struct Extent {
    uint64_t address = 0;
    uint64_t size = 0;
  };

  struct Buffer {
    uint64_t address = 0;
    // As requested, and as rounded up.
    uint64_t size = 0;
    uint64_t padded_size = 0;
    // The CUstream that it was allocated on. In a pool without CUDA streams,
    // a number for its storage.
    uint64_t stream = 0;
    // Empty if it was made outside every MemoryScope.
    std::string label;
    // For a buffer that was joined from free memory that lay apart, and so has
    // an address outside `pages`: the parts of `pages` that it uses.
    std::vector<Extent> pieces;
  };

  // Such as "cuda0" or "system".
  std::string pool;
  // The GPU's number; 0 for a pool that is on none.
  int device = 0;
  Statistics statistics;
  // The live buffers but those of size 0, by address.
  std::vector<Buffer> buffers;
  // The runs of held memory, by address. The driver's own pool tells none.
  std::vector<Extent> pages;
};

// Stops the pool's other threads while it copies. Never waits for the device.
Snapshot TakeSnapshot(MemoryPool& pool);

struct LabelTotal {
  std::string label;
  uint64_t buffers = 0;
  uint64_t bytes = 0;
};

// Largest first. Buffers with no label are under the empty one.
std::vector<LabelTotal> TotalsByLabel(const Snapshot& snapshot);

// TotalsByLabel as a table, for finding a leak or what filled the memory.
std::string LiveBufferReport(const Snapshot& snapshot);

// The snapshot as PyTorch would describe it. Segments do not overlap and are in
// order of address, and each held byte is in exactly one: a joined buffer is a
// segment of its own, and its pieces are cut out of the others.
struct Segment {
  struct Block {
    uint64_t address = 0;
    uint64_t size = 0;
    // Points into the snapshot. Null for memory that is free or pending.
    const Snapshot::Buffer* buffer = nullptr;
  };

  uint64_t address = 0;
  uint64_t size = 0;
  // The stream of its first buffer, or 0.
  uint64_t stream = 0;
  // They tile the segment in order.
  std::vector<Block> blocks;
};
std::vector<Segment> SegmentsOf(const Snapshot& snapshot);

// The JSON that PyTorch's memory viewer opens. A label is its buffer's stack.
std::string PyTorchJson(const Snapshot& snapshot);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_TRACKING_SNAPSHOT_H_
