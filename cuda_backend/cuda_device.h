#ifndef STOWAGE_CUDA_BACKEND_CUDA_DEVICE_H_
#define STOWAGE_CUDA_BACKEND_CUDA_DEVICE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/placement.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage {

class Annex;
class CaptureRegistry;
class GraphGroup;
class PagePool;
class PointerAllocator;
class Pool;
class UserContexts;

// One GPU's memory pool, which its CudaStorages share, and a pointer interface
// to that pool for code that cannot hold handles. Thread-safe. No call needs a
// current context.
class CudaDevice : public std::enable_shared_from_this<CudaDevice> {
 public:
  enum class Backing {
    // Virtual memory where the device has it. The environment variable
    // STOWAGE_BACKING, set to "virtual" or "driver", decides otherwise.
    kAuto,
    kVirtualMemory,
    // The driver's stream-ordered allocator: slower, but compute-sanitizer sees
    // each buffer's bounds.
    kDriverPool,
  };

  // The device's process-wide pool, made at first use and never destroyed.
  static absl::StatusOr<std::shared_ptr<CudaDevice>> Get(int ordinal);

  // A separate pool. Its memory goes back to the driver once it, its storages
  // and their graphs are gone.
  static absl::StatusOr<std::shared_ptr<CudaDevice>> Create(
      int ordinal, Backing backing = Backing::kAuto);

  ~CudaDevice();

  MemoryPool& pool();
  const Context& context() const { return context_; }
  // Never kAuto.
  Backing backing() const { return backing_; }

  // Lets kernels on device `peer` use this pool's memory. Borrowing a handle
  // does this by itself. Fails with kForeignId if the hardware cannot.
  absl::Status EnablePeerAccess(int peer);

  // In the checked mode (docs/checking.md): waits for the device, and fails
  // with kStrayWrite if any write outside a live buffer has been found since
  // the last call. Otherwise fails with kUnavailable.
  absl::Status CheckWrites();
  bool in_checked_mode() const;

  // The pointer interface. The streams are the caller's, who may destroy them
  // at any time: each is touched only in a call that passes it.

  // Memory for work on `stream`, aligned to 256 bytes. Size 0 gives pointer 0.
  absl::StatusOr<CUdeviceptr> Malloc(uint64_t size, CUstream stream);
  absl::StatusOr<CUdeviceptr> Malloc(uint64_t size, CUstream stream,
                                     const Placement& placement);
  // The memory is reused only behind the work queued so far on the allocating
  // stream, on `stream` and on the recorded ones. Pointer 0 is ignored, and any
  // other that is not live is kNeverIssued.
  absl::Status Free(CUdeviceptr pointer, CUstream stream);
  // `stream` uses the buffer too, and must outlive it.
  absl::Status RecordStream(CUdeviceptr pointer, CUstream stream);
  // What Malloc was asked for. A pointer that is not live is kNeverIssued.
  absl::StatusOr<uint64_t> SizeOf(CUdeviceptr pointer);

  // Waits for the device, and gives back the pages of freed buffers that had a
  // Placement or were imported. Unlike a trim, it keeps the pool's own.
  absl::Status CollectFreed();

  // Graphs in one group use the same memory for what they allocate. So no two
  // may run at once, and running one may overwrite what a later capture made.
  static std::shared_ptr<GraphGroup> NewGraphGroup();
  // Captures on `stream` join `group` until this is called with null, which
  // comes before the stream is destroyed.
  absl::Status SetGraphGroup(CUstream stream,
                             std::shared_ptr<GraphGroup> group);

  // The one driver allocation behind a shareable buffer, good while the buffer
  // lives. Fails with kInvalidArgument unless such a buffer starts at
  // `pointer`.
  struct ShareablePage {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    uint64_t size;
  };
  absl::StatusOr<ShareablePage> ShareablePageAt(CUdeviceptr pointer);

 private:
  friend class Copier;
  friend class CudaStorage;
  friend class GraphHeap;
  friend class SleepGroup;

  static absl::Status CheckFixedSize(const Placement& placement);
  absl::StatusOr<PagePool*> VirtualPool();
  // Checks the placement, which is not ordinary.
  absl::StatusOr<Annex*> AnnexFor(uint64_t size, const Placement& placement);

  // The device that has `pool`, or null.
  static std::shared_ptr<CudaDevice> Of(const Pool& pool);
  // If `pool` is a device's, its drains wait for `user` too from now on.
  static void AddUser(const Pool& pool, const Context& user);

  CudaDevice(const Context& context, Backing backing,
             std::shared_ptr<Pool> pool, std::shared_ptr<UserContexts> users);

  const Context& context_;
  const Backing backing_;
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<UserContexts> users_;
  const std::unique_ptr<CaptureRegistry> captures_;
  const std::unique_ptr<PointerAllocator> pointers_;
  // Null on the driver's pool.
  Annex* growable_ = nullptr;
  Annex* shareable_ = nullptr;
  std::mutex peers_mutex_;
  std::vector<int> peers_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CUDA_DEVICE_H_
