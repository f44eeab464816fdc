#ifndef STOWAGE_INTEGRATIONS_C_STORAGE_H_
#define STOWAGE_INTEGRATIONS_C_STORAGE_H_

#include <memory>
#include <vector>

#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/kernel_argument.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/memory_pool.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C header's name.
struct stowage_storage {
  stowage::MemoryPool* pool;
  // The same object as `storage`, or null for system memory.
  stowage::CudaStorage* cuda;
  std::unique_ptr<stowage::ComputeStorage> storage;
  // Kept so that a launch allocates nothing.
  std::vector<stowage::KernelArgument> arguments;
};

#endif  // STOWAGE_INTEGRATIONS_C_STORAGE_H_
