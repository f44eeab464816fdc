// What a CudaStorage does for buffers that grow, sleep, are shareable or move.

#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/annex.h"

namespace stowage {

absl::StatusOr<StorageHandle> CudaStorage::Alloc(uint64_t size,
                                                 const Placement& placement) {
  if (placement.IsOrdinary()) return Alloc(size);
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_ASSIGN_OR_RETURN(Annex * annex, device_->AnnexFor(size, placement));
  if (size == 0 && placement.max_size == 0) return Alloc(0);
  STOWAGE_RETURN_IF_ERROR(ledger_->Upkeep());
  STOWAGE_ASSIGN_OR_RETURN(
      const Allocation allocation,
      annex->Allocate(*ledger_->arena(), size, placement.max_size));
  return ledger_->IssueLent(allocation, placement.group != nullptr);
}

absl::StatusOr<UniqueBuffer> CudaStorage::AllocBuffer(
    uint64_t size, const Placement& placement) {
  if (placement.IsOrdinary()) return AllocBuffer(size);
  STOWAGE_RETURN_IF_ERROR(CudaDevice::CheckFixedSize(placement));
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, Alloc(size, placement));
  return Own(handle);
}

absl::StatusOr<UniqueBuffer> CudaStorage::AdoptBuffer(
    CUdeviceptr address, uint64_t size, std::shared_ptr<void> owner) {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_RETURN_IF_ERROR(device_->VirtualPool().status());
  STOWAGE_RETURN_IF_ERROR(ledger_->Upkeep());
  STOWAGE_ASSIGN_OR_RETURN(
      const Allocation allocation,
      device_->shareable_->Import(*ledger_->arena(), {address, address + size},
                                  std::move(owner)));
  return Own(ledger_->IssueLent(allocation, false));
}

absl::StatusOr<StorageHandle> CudaStorage::Resize(StorageId id, uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  // A capture in progress may have used the bytes that a shrink gives up.
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, ObserveCapture());
  STOWAGE_RETURN_IF_ERROR(ledger_->Resize(id, size));
  if (ledger_->has_tail(id)) {
    if (graph != nullptr) HoldForGraph(id, *graph).IgnoreError();
    flush_has_chores_ = true;
  }
  return StorageHandle{id, 0, size};
}

absl::Status CudaStorage::Compact() {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_ASSIGN_OR_RETURN(const bool blocked, stream_->IsBlocked());
  if (blocked) {
    return MakeError(ErrorKind::kCapturing,
                     "cannot compact while the stream is being captured");
  }
  STOWAGE_RETURN_IF_ERROR(Flush());
  const ScopedContext current(device_->context());
  STOWAGE_RETURN_IF_ERROR(current.status());
  return ledger_->Compact([this](uint64_t to, uint64_t from, uint64_t size) {
    return CudaStatus(driver_, driver_.MemcpyDtoDAsync(to, from, size, handle_),
                      "cuMemcpyDtoDAsync");
  });
}

}  // namespace stowage
