// A new, empty pool with a storage for each stream of a trace. The pool lasts
// as long as the storages.

#ifndef STOWAGE_TOOLS_OPEN_STORAGES_H_
#define STOWAGE_TOOLS_OPEN_STORAGES_H_

#include <cuda.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tools/trace_player.h"

namespace stowage {

// The pool may pass the size of this machine's memory: touch none of its pages.
absl::StatusOr<Storages<SystemStorage>> OpenSimulatedStorages(uint32_t streams);

absl::StatusOr<Storages<CudaStorage>> OpenCudaStorages(
    int device, absl::Span<const CUstream> streams);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_OPEN_STORAGES_H_
