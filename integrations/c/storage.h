#ifndef STOWAGE_INTEGRATIONS_C_STORAGE_H_
#define STOWAGE_INTEGRATIONS_C_STORAGE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/kernel_argument.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/storage.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C header's name.
struct stowage_storage {
  // The same object as `storage`, or null for host memory.
  stowage::CudaStorage* cuda;
  std::unique_ptr<stowage::Storage> storage;
  // Unless the storage is of system memory.
  std::optional<CUstream> stream;
  // Made at the first fill or copy on the stream.
  std::unique_ptr<stowage::Copier> copier;
  // Kept so that a launch allocates nothing.
  std::vector<stowage::KernelArgument> arguments;
};

namespace stowage::c {

inline StorageHandle FromC(const stowage_handle& handle) {
  return {{handle.id}, handle.offset, handle.size};
}

inline stowage_handle ToC(const StorageHandle& handle) {
  return {handle.id.value, handle.offset, handle.size};
}

inline absl::Status Deliver(const absl::StatusOr<StorageHandle>& result,
                            stowage_handle& out) {
  if (!result.ok()) return result.status();
  out = ToC(*result);
  return absl::OkStatus();
}

// Fails, naming what the storage `cannot` do, unless it is of device memory.
inline absl::Status RequireCuda(stowage_storage* storage, const char* cannot) {
  STOWAGE_REQUIRE(storage);
  if (storage->cuda != nullptr) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   std::string("a pinned or system storage ") + cannot);
}

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_STORAGE_H_
