#ifndef STOWAGE_CUDA_BACKEND_DRIVER_POOL_H_
#define STOWAGE_CUDA_BACKEND_DRIVER_POOL_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// The fallback for devices without virtual memory management: every buffer is
// an allocation of its own from a stream-ordered pool of the driver's, so that
// compute-sanitizer also sees each buffer's bounds. The limit applies to the
// bytes handed out. The driver holds them in steps of 32 MiB and reuses free
// steps before it grows, but partly used ones can take it past the limit.
class DriverPool final : public Pool {
 public:
  static absl::StatusOr<std::shared_ptr<DriverPool>> Create(
      const Context& context, uint64_t capacity,
      std::shared_ptr<UserContexts> users);

  // Waits for the device.
  ~DriverPool() override;

  absl::Status AddPeer(int device);

  absl::Status Upkeep(Arena& arena) override;

 private:
  DriverPool(const Context& context, uint64_t capacity,
             std::shared_ptr<UserContexts> users);

  Provided Provide(const Request& request) override;
  void Settle(Range range) override;
  absl::StatusOr<bool> Reserve(uint64_t bytes) override;
  void PrepareForTrim(Arena& arena) override;
  absl::Status ReleaseSettled() override;
  absl::Status DrainDevice() override { return users_->DrainAll(); }
  void ReadHeld(Statistics& statistics) override;
  void ResetPeakHeld() override;

  // Address 0 if there is no room.
  absl::StatusOr<uint64_t> Take(uint64_t size, uint64_t alignment,
                                CUstream stream);
  absl::Status GiveBack(Range range, CUstream stream);
  // The driver trims only memory whose free the host has seen finish, by an
  // event or a stream. So a trim needs an event behind each stream's frees.
  void MarkFrees(Arena& arena);
  void ObserveMarks();
  absl::Status SynchronizeOwnStream();
  uint64_t Attribute(CUmemPool_attribute attribute);

  const Context& context_;
  const Driver& driver_;
  const std::shared_ptr<UserContexts> users_;
  CUmemoryPool handle_ = nullptr;
  // For memory that belongs to no caller's stream: graphs', and what settles.
  CUstream own_stream_ = nullptr;
  std::atomic<uint64_t> handed_out_{0};
  std::atomic<uint64_t> calls_{0};

  std::mutex marks_mutex_;
  // By the key of the stream.
  absl::flat_hash_map<uint64_t, FencePtr> marks_;
  static constexpr size_t kFewMarks = 64;
  size_t prune_at_ = kFewMarks;

  // The driver's pointer, for buffers that alignment moved away from it.
  std::mutex shifted_mutex_;
  absl::flat_hash_map<uint64_t, CUdeviceptr> shifted_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DRIVER_POOL_H_
