#include "stowage/tools/open_storages.h"

#include <memory>

#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/runtime/error.h"

namespace stowage {

absl::StatusOr<Storages<SystemStorage>> OpenSimulatedStorages(
    uint32_t streams) {
  Storages<SystemStorage> storages(streams);
  for (uint32_t i = 0; i < streams; ++i) {
    STOWAGE_ASSIGN_OR_RETURN(storages[i],
                             i == 0 ? SystemStorage::CreateForSimulation()
                                    : storages[0]->CreateSibling());
  }
  return storages;
}

absl::StatusOr<Storages<CudaStorage>> OpenCudaStorages(
    int device, absl::Span<const CUstream> streams) {
  STOWAGE_ASSIGN_OR_RETURN(const std::shared_ptr<CudaDevice> pool,
                           CudaDevice::Create(device));
  Storages<CudaStorage> storages;
  for (CUstream stream : streams) {
    STOWAGE_ASSIGN_OR_RETURN(storages.emplace_back(),
                             CudaStorage::Create(pool, stream));
  }
  return storages;
}

}  // namespace stowage
