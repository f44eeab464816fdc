#ifndef STOWAGE_RUNTIME_STORAGE_H_
#define STOWAGE_RUNTIME_STORAGE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/buffer/region.h"
#include "stowage/runtime/buffer/unique_buffer.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage {

// What the system, pinned, device and disk storages have in common.
class Storage : public ComputeStorage {
 public:
  virtual MemoryPool& pool() = 0;

  // Where a resource from this storage's Get lies.
  virtual Region RegionOf(const StorageResource& resource) const = 0;
  StorageKind kind() const { return RegionOf({}).kind; }

  // Alloc, for a buffer that frees itself. It converts to a Buffer.
  virtual absl::StatusOr<UniqueBuffer> AllocBuffer(uint64_t size) = 0;

  // Get, as an end for a Copier on this storage's stream. The copy is then
  // ordered against other streams as a launch would be. It owns nothing, and is
  // good for as long as a binding.
  absl::StatusOr<Buffer> View(const StorageHandle& handle) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource, Get(handle));
    return Buffer::Unowned(RegionOf(resource));
  }
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_STORAGE_H_
