#ifndef STOWAGE_CUDA_BACKEND_CUDA_STORAGE_H_
#define STOWAGE_CUDA_BACKEND_CUDA_STORAGE_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/binding_ring.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/kernel_argument.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/storage.h"

namespace stowage {

class GraphMemory;
class SharedBuffer;

// Device memory for the work on one stream. The storages of a device share its
// pool, but no lock on their hot paths. No call needs a current context.
//
// Get on another CudaStorage's handle borrows the buffer, if that storage is on
// the same CudaDevice or on a device that this one can reach as a peer. This
// stream then waits for those that used the buffer, and the memory is not
// reused until the work launched here before the next Flush has passed. Dealloc
// takes such ids too; the free then waits for its own storage's Flush.
//
// Stream capture needs no announcement: see docs/streams.md.
class CudaStorage final : public Storage {
 public:
  // `stream` must outlive the storage. The default streams work; a storage on
  // CU_STREAM_PER_THREAD allocates and resolves only on the thread that made
  // it. `alignment` is a power of two from 256 bytes to 2 MiB.
  static absl::StatusOr<std::unique_ptr<CudaStorage>> Create(
      int device = 0, CUstream stream = nullptr, uint64_t alignment = 256);
  static absl::StatusOr<std::unique_ptr<CudaStorage>> Create(
      std::shared_ptr<CudaDevice> device, CUstream stream,
      uint64_t alignment = 256);

  ~CudaStorage() override;

  CUstream stream() const { return handle_; }
  CudaDevice& device() { return *device_; }
  MemoryPool& pool() override { return device_->pool(); }

  uint64_t alignment() const override;
  [[gnu::always_inline]] absl::StatusOr<StorageHandle> Alloc(
      uint64_t size) override;
  [[gnu::always_inline]] absl::StatusOr<StorageResource> Get(
      const StorageHandle& handle) override;
  [[gnu::always_inline]] absl::Status Dealloc(StorageId id) override;
  [[gnu::always_inline]] absl::Status Flush() override;
  Region RegionOf(const StorageResource& resource) const override;
  absl::StatusOr<UniqueBuffer> AllocBuffer(uint64_t size) override;

  // The `kernelParams` of a cuLaunchKernel on stream(), good until the next
  // call on this storage. Resolves each handle as Get does, and fails with
  // kStaleBinding if a binding is no longer good. The stream also waits for
  // those that have used a binding's buffer since its Get.
  absl::StatusOr<void**> KernelArguments(
      absl::Span<const KernelArgument> arguments);

  // Buffers that will grow, sleep or be shared. docs/reshaping.md is the guide.
  absl::StatusOr<StorageHandle> Alloc(uint64_t size,
                                      const Placement& placement);
  absl::StatusOr<UniqueBuffer> AllocBuffer(uint64_t size,
                                           const Placement& placement);

  // Takes over mapped memory of another allocator's, such as an import. It
  // counts as live but not as held. `owner` is dropped once the buffer is freed
  // and the work on it has passed, and may then call the driver but not the
  // pool.
  absl::StatusOr<UniqueBuffer> AdoptBuffer(CUdeviceptr address, uint64_t size,
                                           std::shared_ptr<void> owner);

  // Gives one of this storage's buffers any size up to its max_size, with no
  // copy and at the same address. Returns the handle of the whole. Fails with
  // kOutOfRange past that size, and otherwise as Alloc and Get do. The bytes
  // that a shrink gives up are left alone until Flush, as by Dealloc, and then
  // for as long as a borrower or a graph has the buffer. Bindings from before
  // the shrink end with them.
  absl::StatusOr<StorageHandle> Resize(StorageId id, uint64_t size);

  // Flushes, packs this storage's buffers with copies on its stream, and trims
  // the pool. Handles stay good; every binding becomes stale, and raw pointers
  // to the buffers that moved are void. It needs no spare memory, and waits for
  // the device. A buffer stays where it is if it has a Placement, came from
  // AllocBuffer, or was ever borrowed, captured or passed to KeepInPlace.
  absl::Status Compact();
  // For a buffer whose raw pointer is kept, in a graph or anywhere else.
  absl::Status KeepInPlace(StorageId id);

 private:
  struct Borrowed {
    std::shared_ptr<SharedBuffer> buffer;
    // The generations of the borrow's first and latest bindings.
    uint64_t first;
    uint64_t latest;
  };

  CudaStorage(std::shared_ptr<CudaDevice> device,
              std::shared_ptr<CudaStream> stream,
              std::shared_ptr<Ledger> ledger);

  bool MayBeCapturing() const;

  // The ordinary cases, on a thread that does not own the arena's lock yet, and
  // the Get of an older buffer.
  absl::StatusOr<StorageHandle> AllocAsGuest(uint64_t size);
  absl::StatusOr<StorageResource> GetAsGuest(StorageId id, uint64_t offset,
                                             uint64_t size);
  absl::Status DeallocAsGuest(StorageId id);
  absl::Status FlushAsGuest();

  // The slow paths, in cuda_storage_sharing.cc.
  absl::StatusOr<StorageHandle> AllocWithCare(uint64_t size);
  absl::StatusOr<StorageResource> GetWithCare(const StorageHandle& handle);
  absl::Status DeallocWithCare(StorageId id);
  absl::StatusOr<UniqueBuffer> Own(const StorageHandle& handle);
  absl::StatusOr<std::shared_ptr<GraphMemory>> ObserveCapture();
  absl::Status CheckThread() const;
  absl::StatusOr<std::shared_ptr<Ledger>> ReachableOwnerOf(StorageId id);
  absl::Status BeginUse(const std::shared_ptr<SharedBuffer>& buffer,
                        GraphMemory* graph);
  absl::Status UseAgain(StorageId id, GraphMemory* graph);
  absl::Status HoldForGraph(StorageId id, GraphMemory& graph);
  absl::Status FlushWithChores();
  std::shared_ptr<Fence> NextFence();
  // Ends the borrows whose bindings all came before `generation`. `fence` is
  // from NextFence, with no launch since.
  absl::Status EndBorrows(uint64_t generation,
                          const std::shared_ptr<Fence>& fence);

  // False once that borrow has ended, even if the buffer is borrowed again.
  bool IsOfABorrow(const Binding& binding) const;
  absl::Status UseBinding(const Binding& binding, size_t position,
                          GraphMemory* graph);

  const std::shared_ptr<Ledger> ledger_;
  // Whether Alloc and Get must take their slow paths: while a capture was last
  // seen, and always on a per-thread stream.
  std::atomic<bool> careful_;
  // Whether there are borrows to end, or shrunk buffers to take pages from.
  bool flush_has_chores_ = false;
  const CUstream handle_;
  const Driver& driver_;
  absl::flat_hash_map<StorageId, Borrowed> borrowed_;
  const std::shared_ptr<CudaDevice> device_;
  const std::shared_ptr<CudaStream> stream_;
  std::vector<void*> argument_pointers_;
  std::vector<KernelArgument::Scalar> argument_scalars_;
  BindingRing ring_;
};

// The hot paths: the ordinary case, on the thread that owns the arena's lock.
// They are inline, so that a caller's handles and results stay in registers.

inline bool CudaStorage::MayBeCapturing() const {
  if (ABSL_PREDICT_FALSE(IsDefaultStream(handle_))) {
    return handle_ == CU_STREAM_PER_THREAD;
  }
  return stowage::MayBeCapturing(driver_, handle_);
}

inline absl::StatusOr<StorageHandle> CudaStorage::Alloc(uint64_t size) {
  StorageId id;
  if (ABSL_PREDICT_FALSE(
          careful_.load(std::memory_order_relaxed) ||
          !ledger_->TryAlloc<BiasedLock::OwnerGuard>(size, id))) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, AllocAsGuest(size));
    id = handle.id;
  }
  return WholeHandle(id, size);
}

inline absl::StatusOr<StorageResource> CudaStorage::Get(
    const StorageHandle& handle) {
  const auto [id, offset, size] = handle;
  StorageResource resource;
  if (ABSL_PREDICT_TRUE(!careful_.load(std::memory_order_relaxed) &&
                        ledger_->TryGet<BiasedLock::OwnerGuard>(
                            {id, offset, size}, resource))) {
    ring_.Bind(resource);
  } else {
    STOWAGE_ASSIGN_OR_RETURN(resource, GetAsGuest(id, offset, size));
  }
  return resource;
}

inline absl::Status CudaStorage::Dealloc(StorageId id) {
  if (ABSL_PREDICT_FALSE(!ledger_->TryDealloc<BiasedLock::OwnerGuard>(
          id, [this] { return MayBeCapturing(); }))) {
    STOWAGE_RETURN_IF_ERROR(DeallocAsGuest(id));
  }
  return absl::OkStatus();
}

inline absl::Status CudaStorage::Flush() {
  if (ABSL_PREDICT_FALSE(flush_has_chores_ || !ledger_->TryFlush())) {
    STOWAGE_RETURN_IF_ERROR(FlushAsGuest());
  }
  return absl::OkStatus();
}

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CUDA_STORAGE_H_
