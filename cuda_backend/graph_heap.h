#ifndef STOWAGE_CUDA_BACKEND_GRAPH_HEAP_H_
#define STOWAGE_CUDA_BACKEND_GRAPH_HEAP_H_

#include <cuda.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/runtime/pool/fence_queue.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/lease.h"

namespace stowage {

// Memory for graphs whose owner plans its reuse, as PyTorch's private pools do.
// Others need none of this: a capture's memory already belongs to its graph.
//
// The heap takes chunks from the device's pool, where they count as live, and
// keeps them until Close. It works alike inside a capture and outside one. What
// is freed serves the allocating stream's next request at once, even if a graph
// still refers to it: the owner decides which graphs may run, and when.
//
// An allocating stream is never touched, and is known by its handle: let its
// work finish before it is destroyed, since the next stream may get the handle.
// A recorded one must last until Close. A thread on CU_STREAM_PER_THREAD gets
// an exited one's memory, after one wait for the device. Thread-safe.
class GraphHeap {
 public:
  struct Buffer {
    CUdeviceptr pointer = 0;
    uint64_t size = 0;
  };

  // Chunks that lie in a row and serve one stream, and their buffers in order.
  struct Run {
    Range range;
    CUstream stream = nullptr;
    std::vector<Buffer> buffers;
  };

  // With a `group`, the heap's memory sleeps and wakes with it.
  explicit GraphHeap(std::shared_ptr<CudaDevice> device,
                     std::shared_ptr<const GroupPlace> group = nullptr);
  // Frees the buffers that are left, and closes the heap.
  ~GraphHeap();

  // As CudaDevice's methods of the same names.
  absl::StatusOr<CUdeviceptr> Malloc(uint64_t size, CUstream stream);
  absl::Status Free(CUdeviceptr pointer);
  absl::Status RecordStream(CUdeviceptr pointer, CUstream stream);

  // Makes exactly `buffers` live, such as those that were when a capture ended.
  // Fails if they overlap or are not in the heap. Waits for the device if a
  // recorded stream may still be using the heap.
  absl::Status Restore(absl::Span<const Buffer> buffers);

  // No graph will be launched on the heap again, and Malloc and Restore fail
  // from now on. Each chunk goes back with its last buffer; the pool uses it
  // again after its next wait for the device.
  void Close();

  // In order of address.
  std::vector<Run> Runs();

 private:
  // The handle, and KeyOf it.
  using StreamKey = std::pair<CUstream, const void*>;

  struct Chunk {
    Range range;
    StreamKey stream;
    std::unique_ptr<Lease> lease;
  };

  struct Block {
    uint64_t size;
    StreamKey stream;
    BlockId id;
    std::vector<StreamKey> recorded;
  };

  // A freed block that recorded streams may still use.
  struct Waiter {
    Block block;
    FenceSet fences;
  };

  using Chunks = std::map<uint64_t, Chunk>;

  // Waits for the device if the thread takes over from one that has exited.
  absl::StatusOr<StreamKey> Visit(CUstream handle);
  absl::Status CheckOpen() const;
  absl::Status NotLive(CUdeviceptr pointer) const;
  // Adds a chunk that holds `size` bytes. Lets go of `lock` meanwhile, since
  // the pool's out-of-memory handler may free.
  absl::StatusOr<Range> Grow(uint64_t size, StreamKey stream,
                             std::unique_lock<std::mutex>& lock);
  absl::StatusOr<Allocation> TakeChunk(uint64_t size);
  void LeaveArena();
  // The first chunk that ends after `address`.
  Chunks::iterator ChunkFrom(uint64_t address);
  // Frees the waiter's block, or lines it up behind a fence.
  void Route(Waiter waiter);
  void FreePassedWaiters();
  void ReturnIdleChunks(Range among);

  const std::shared_ptr<CudaDevice> device_;
  const std::shared_ptr<const GroupPlace> group_;
  const std::shared_ptr<Arena> arena_;
  // Shows the chunks to snapshots, also once arena_ is closed. It has no
  // memory, and changes to chunks_ need its lock too.
  const std::shared_ptr<Arena> lister_;

  std::mutex mutex_;
  bool closed_ = false;
  // The open heap and each Grow. The last of them closes the arena.
  int arena_users_ = 1;
  // Both by address.
  Chunks chunks_;
  std::map<CUdeviceptr, Block> live_;
  std::map<StreamKey, Heap> heaps_;
  // The serial of the thread that last had each per-thread stream's key.
  std::map<StreamKey, uint64_t> threads_;
  // Of the recorded streams.
  std::map<StreamKey, StreamClock> clocks_;
  FenceQueue<Waiter> waiters_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_GRAPH_HEAP_H_
