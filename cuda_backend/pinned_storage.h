#ifndef STOWAGE_CUDA_BACKEND_PINNED_STORAGE_H_
#define STOWAGE_CUDA_BACKEND_PINNED_STORAGE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/host_storage.h"
#include "stowage/runtime/ledger.h"

namespace stowage {

class CaptureRegistry;
class CudaStream;

// Page-locked host memory for the work on one stream: huge pages on the GPU's
// NUMA node. A kernel can use the CPU's address wherever the device has
// CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM.
//
// The CPU may write a new buffer at once, so a freed one is not used again,
// even by this storage, until the work launched on the stream before its Flush
// has finished. One that was resolved, and is freed while the stream is being
// captured, is kept for as long as the graph. No call needs a current context.
class PinnedStorage final : public HostStorage {
 public:
  // On the device's process-wide pinned pool. `stream` must outlive the
  // storage. `alignment` is a power of two from 256 bytes to 2 MiB.
  static absl::StatusOr<std::unique_ptr<PinnedStorage>> Create(
      int device = 0, CUstream stream = nullptr, uint64_t alignment = 256);
  // On a separate pool, which ends with its storages and buffers.
  static absl::StatusOr<std::unique_ptr<PinnedStorage>> CreateOnNewPool(
      int device = 0, CUstream stream = nullptr, uint64_t alignment = 256);

  // Another storage on the same pool. Each one's ids are foreign to the other.
  absl::StatusOr<std::unique_ptr<PinnedStorage>> CreateSibling(
      CUstream stream) const;

  ~PinnedStorage() override;

  [[gnu::always_inline]] absl::StatusOr<StorageHandle> Alloc(
      uint64_t size) override;
  [[gnu::always_inline]] absl::Status Dealloc(StorageId id) override;
  [[gnu::always_inline]] absl::Status Flush() override;
  Region RegionOf(const StorageResource& resource) const override;
  absl::StatusOr<UniqueBuffer> AllocBuffer(uint64_t size) override;

 private:
  static absl::StatusOr<std::unique_ptr<PinnedStorage>> OnPool(
      std::shared_ptr<Pool> pool, int device, CUstream stream,
      uint64_t alignment);

  PinnedStorage(std::shared_ptr<Ledger> ledger,
                std::shared_ptr<CudaStream> stream);

  void CatchUp();
  absl::StatusOr<StorageHandle> AllocAfterMiss(uint64_t size);
  absl::Status DeallocResolved(StorageId id);

  const std::shared_ptr<CudaStream> stream_;
  const bool can_be_captured_;
  const std::shared_ptr<CaptureRegistry> captures_;
};

inline absl::StatusOr<StorageHandle> PinnedStorage::Alloc(uint64_t size) {
  StorageId id;
  if (ABSL_PREDICT_FALSE(!ledger().TryAlloc(size, id))) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, AllocAfterMiss(size));
    id = handle.id;
  }
  return WholeHandle(id, size);
}

// A buffer that was never resolved is in no graph, and asks the driver nothing.
inline absl::Status PinnedStorage::Dealloc(StorageId id) {
  if (ABSL_PREDICT_FALSE(
          !ledger().TryDealloc(id, [this] { return can_be_captured_; }))) {
    STOWAGE_RETURN_IF_ERROR(DeallocResolved(id));
  }
  return absl::OkStatus();
}

inline absl::Status PinnedStorage::Flush() {
  // The driver is asked once for this many frees, or when memory runs short.
  constexpr size_t kMostCooling = 256;
  if (ledger().FlushToCool() >= kMostCooling) CatchUp();
  return absl::OkStatus();
}

// Pinned memory that bypasses the CPU's caches: for the CPU to write and then
// copy to the GPU, since the CPU reads it very slowly. A kernel would need
// cuMemHostGetDevicePointer's address. Only the driver can make it,
// so it is not pooled, and freeing it waits for the device.
absl::StatusOr<Buffer> AllocWriteCombined(int device, uint64_t size);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_PINNED_STORAGE_H_
