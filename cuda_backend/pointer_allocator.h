#ifndef STOWAGE_CUDA_BACKEND_POINTER_ALLOCATOR_H_
#define STOWAGE_CUDA_BACKEND_POINTER_ALLOCATOR_H_

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/cuda_backend/shared_buffer.h"
#include "stowage/runtime/buffer_table.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// CudaDevice's pointer interface, which see.
//
// A stream may be destroyed with work still queued, and the next stream may get
// its handle. So each allocation checks the stream's id. A free need not: if
// the stream has changed, no later allocation or fence will be taken for the
// old one's, and the memory waits for a drain.
class PointerAllocator {
 public:
  PointerAllocator(const Context& context, std::shared_ptr<Pool> pool,
                   CaptureRegistry& captures, UserContexts& users);
  ~PointerAllocator();

  absl::StatusOr<CUdeviceptr> Malloc(uint64_t size, CUstream stream);
  absl::StatusOr<CUdeviceptr> MallocIn(Annex& annex, uint64_t size,
                                       CUstream stream);
  absl::Status Free(CUdeviceptr pointer, CUstream stream);
  absl::Status RecordStream(CUdeviceptr pointer, CUstream stream);
  absl::StatusOr<uint64_t> SizeOf(CUdeviceptr pointer);

 private:
  // Serves one stream handle, for one stream after another. Lanes are never
  // removed, which the driver's reuse of handles keeps bounded.
  struct Lane {
    // KeyOf the stream.
    const void* key;
    Lane* next_in_bucket;
    std::shared_ptr<Arena> arena;
    // Of the stream that the arena serves, or kUnknownStream.
    std::atomic<uint64_t> stream_id;
    // Where the last buffer from another lane that was freed here came from.
    std::atomic<Lane*> last_supplier{nullptr};

    // Guarded by the arena's lock. A buffer's tag is TagOf its lane as it was
    // then, plus kShared if `shared` has it too.
    BufferTable<8> buffers;
    absl::flat_hash_map<CUdeviceptr, std::shared_ptr<SharedBuffer>> shared;
  };

  struct Found {
    Lane* owner;
    std::shared_ptr<SharedBuffer> buffer;
  };

  static constexpr uint64_t kUnknownStream = ~uint64_t{0};
  static constexpr uint32_t kShared = 1;
  static constexpr int kBucketsLog2 = 8;

  static uint32_t TagOf(Lane& lane) {
    return static_cast<uint32_t>(lane.arena->clock().key() << 1);
  }

  // Frees a buffer that only the lane's present stream has used, which is not
  // being captured. Needs the arena's lock.
  template <typename IsPlain>
  [[gnu::always_inline]] static bool FreeUnshared(Lane& lane,
                                                  CUdeviceptr pointer,
                                                  IsPlain is_plain) {
    const auto take = [&lane](const Allocation& allocation, bool plain)
                          __attribute__((always_inline)) {
                            if (!plain || allocation.tag != TagOf(lane))
                              return false;
                            lane.arena->Kill(allocation);
                            lane.arena->Free(allocation);
                            return true;
                          };
    return lane.buffers.TakeIf(pointer, is_plain, take);
  }

  Lane& LaneOf(CUstream stream);
  Lane& AddLane(const void* key, CUstream stream, std::atomic<Lane*>& bucket);
  bool IsPlainStream(CUstream stream) const;
  // Makes the lane serve the stream that now has the handle, unless that is
  // being captured. Returns the capture's memory in that case.
  absl::StatusOr<std::shared_ptr<GraphMemory>> Visit(Lane& lane,
                                                     CUstream stream);
  absl::Status FollowStream(Lane& lane, CUstream stream);

  absl::StatusOr<CUdeviceptr> MallocWithCare(uint64_t size, Lane& lane,
                                             CUstream stream);
  absl::Status FreeWithCare(CUdeviceptr pointer, Lane& lane, CUstream stream);
  absl::Status RecordWithCare(CUdeviceptr pointer, Lane& lane, CUstream stream);
  void Upkeep(Lane& lane);
  // Looks in every lane, `near` first.
  absl::StatusOr<Found> Share(CUdeviceptr pointer, Lane& near, bool remove);
  std::shared_ptr<SharedBuffer> ShareIn(Lane& lane, CUdeviceptr pointer,
                                        bool remove);
  void FenceRecordedStreams(const std::shared_ptr<SharedBuffer>& buffer);
  absl::Status NotLiveError(CUdeviceptr pointer) const;

  const Context& context_;
  const Driver& driver_;
  const std::shared_ptr<Pool> pool_;
  CaptureRegistry& captures_;
  UserContexts& users_;
  std::array<std::atomic<Lane*>, 1 << kBucketsLog2> buckets_{};

  // Guards lanes_ and changes of a lane's stream. Taken before the pool's
  // mutex.
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_POINTER_ALLOCATOR_H_
