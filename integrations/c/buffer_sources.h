// The process-wide storages that the C interface takes buffers from.

#ifndef STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_
#define STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage::c {

absl::StatusOr<Buffer> AllocateFrom(const MemoryPool* pool, uint64_t size);

// The stream on which a device's buffers are made and copied. It is never
// destroyed, and orders nothing behind or ahead of the legacy stream.
absl::StatusOr<CudaStream*> BufferStream(int device);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_BUFFER_SOURCES_H_
