#ifndef STOWAGE_CUDA_BACKEND_STAGING_H_
#define STOWAGE_CUDA_BACKEND_STAGING_H_

#include <array>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/buffer/host_copy.h"

namespace stowage {

// Hands the driver a checked copy that has device memory at one end or both,
// and disk at neither. The stream's context is current.
absl::Status QueueCopy(const CudaStream& stream, const Region& to,
                       const Region& from, const Rows& rows);

// Moves bytes between the device and pageable memory or disk, through pinned
// slots. Each of several threads fills one slot while the GPU empties its other
// one, or the reverse. The slots are made at first use, and must not be in use
// at destruction. While the pinned pool is full they are pageable, which is
// only slower. Serves one thread at a time.
class Staging {
 public:
  explicit Staging(CudaStream& stream) : stream_(stream) {}

  // A checked copy. The host's end is done with when this returns.
  absl::Status Copy(const Buffer& to, const Buffer& from, const Rows& rows);

 private:
  struct Slot {
    Buffer memory;
    // Behind the GPU's latest use. Null if that has passed.
    std::shared_ptr<CudaEvent> in_use;
  };
  using Lane = std::array<Slot, 2>;
  class Pieces;

  absl::Status OpenLanes(size_t count);
  absl::Status Upload(Lane& lane, Pieces& pieces);
  absl::Status Download(Lane& lane, Pieces& pieces);
  absl::Status Await(Slot& slot);

  CudaStream& stream_;
  std::unique_ptr<PinnedStorage> pinned_;
  std::vector<Lane> lanes_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_STAGING_H_
