#ifndef STOWAGE_CUDA_BACKEND_SHARED_BUFFER_H_
#define STOWAGE_CUDA_BACKEND_SHARED_BUFFER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/pool/lease.h"

namespace stowage {

// The lease on a device buffer, and which streams have used it. Thread-safe,
// and takes no other lock.
class SharedBuffer final : public Lease {
 public:
  // One stream's work on the buffer.
  struct Use {
    // Stands for the stream.
    std::shared_ptr<Arena> user;
    // Behind that work. Null while the stream may still add to it.
    FencePtr fence;
  };

  // `owner` is the arena of the stream that allocated the buffer. `capture` is
  // the id of the capture that it did so in, or 0.
  SharedBuffer(std::shared_ptr<Pool> pool, std::shared_ptr<Arena> arena,
               const Allocation& allocation, uint64_t stream_key,
               std::shared_ptr<Arena> owner, uint64_t capture);

  uint64_t capture() const { return capture_; }
  const std::shared_ptr<Arena>& owner() const override { return owner_; }

  // The uses that `user`, within `capture` or with 0 outside any, is not yet
  // known to be behind.
  std::vector<Use> UsesAheadOf(const Arena& user, uint64_t capture);

  // `user` may queue work on the buffer from now on.
  void BeginUse(const std::shared_ptr<Arena>& user, uint64_t capture);
  // A borrower adds no more work. What it added is before `fence`, if not null.
  void EndUse(const Arena& user, FencePtr fence);

  // A graph that was captured on the buffer's raw pointer may have it.
  void ExpectReplays();

  // Whether the owner is behind every borrower, and none can add work.
  bool IsBackWithOwner();

  // The pointer interface orders no streams, and only lists them.
  struct Recorded {
    std::shared_ptr<Arena> user;
    std::shared_ptr<CudaStream> stream;
  };
  void Record(Recorded stream);
  std::vector<Recorded> TakeRecorded();

 private:
  const uint64_t capture_;
  const std::shared_ptr<Arena> owner_;
  std::mutex mutex_;
  // The owner's first.
  std::vector<Use> uses_;
  // The stream that is behind all the others, and in which capture it got so.
  const Arena* last_user_;
  uint64_t last_capture_ = 0;
  // A graph has the buffer. Its launches on the owner's stream go unseen, so no
  // other stream stays behind that one.
  bool owner_may_replay_;
  std::vector<Recorded> recorded_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARED_BUFFER_H_
