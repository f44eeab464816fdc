// The process-wide storages that the C interface takes buffers from.

#ifndef STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_
#define STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage::c {

// Calls `use` on the storage of `pool`, which no other thread has meanwhile,
// except during WithStoragesReleased. `use` must not wait for a sleep group.
absl::Status WithStorageOf(const MemoryPool* pool,
                           absl::FunctionRef<absl::Status(Storage&)> use);
// The same, but fails unless the pool is a device's.
absl::Status WithCudaStorageOf(
    const MemoryPool* pool, absl::FunctionRef<absl::Status(CudaStorage&)> use);

// Lets other threads have this one's storages during `call`. For out-of-memory
// handlers: a storage expects any use of it then, and a handler may wait for a
// thread that needs it.
void WithStoragesReleased(absl::FunctionRef<void()> call);

// The stream on which a device's buffers are made and copied. It is never
// destroyed, and orders nothing behind or ahead of the legacy stream.
absl::StatusOr<CudaStream*> BufferStream(int device);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_
