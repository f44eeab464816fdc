// The interface through which a tensor runtime owns memory.

#ifndef STOWAGE_RUNTIME_COMPUTE_STORAGE_H_
#define STOWAGE_RUNTIME_COMPUTE_STORAGE_H_

#include <cstdint>
#include <ostream>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage {

// A storage remembers this many bindings: more than one kernel can take.
inline constexpr uint64_t kBindingRingSize = 4096;

// A kernel argument. It is good for kBindingRingSize - 1 further Gets on the
// storage that made it, and until its buffer is deallocated and flushed.
struct Binding {
  // Points at the buffer's address: the void* that cuLaunchKernel takes. Null
  // on a storage that runs no kernels.
  void* slot = nullptr;
  uint64_t generation = 0;
  StorageId id;

  friend bool operator==(const Binding&, const Binding&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Binding& binding) {
    return H::combine(std::move(state), binding.slot, binding.generation);
  }
};

// A resolved handle. `pointer` is unchecked: it is good while its buffer lives
// and, after that, as long as `binding`.
struct StorageResource {
  // The handle's first byte, with the offset applied: a CUdeviceptr or a host
  // address. Zero for a buffer of size 0.
  uint64_t pointer = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  Binding binding;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(pointer);  // NOLINT(performance-no-int-to-ptr)
  }

  friend bool operator==(const StorageResource&,
                         const StorageResource&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const StorageResource& resource) {
    return H::combine(std::move(state), resource.pointer, resource.binding);
  }
};

// A storage serves one thread at a time, but any thread may call Dealloc at any
// time. A call that fails changes nothing; KindOf (error.h) says why it failed.
// Destroying a storage frees every buffer that it still has.
class ComputeStorage {
 public:
  virtual ~ComputeStorage() = default;

  // Every buffer's address is a multiple of this.
  virtual uint64_t alignment() const = 0;

  // A new buffer with unspecified contents. Size 0 is valid and takes no
  // memory. Fails with kNeverFits or kOutOfMemory.
  virtual absl::StatusOr<StorageHandle> Alloc(uint64_t size) = 0;

  // Fails with kNeverIssued, kForeignId, kPendingFree or kFreed for a bad id,
  // and with kOutOfRange or kOverflow for a bad range.
  virtual absl::StatusOr<StorageResource> Get(const StorageHandle& handle) = 0;

  // Kills the id at once, but leaves the memory alone until Flush, so that
  // work can still be launched on a resource taken earlier. Without a Flush, at
  // most kBindingRingSize frees wait. Fails on a bad id as Get does.
  virtual absl::Status Dealloc(StorageId id) = 0;

  // Releases the waiting frees, in order behind the work launched so far.
  virtual absl::Status Flush() = 0;
};

inline std::ostream& operator<<(std::ostream& out, const Binding& binding) {
  return out << "{buffer " << binding.id << ", generation "
             << binding.generation << "}";
}

inline std::ostream& operator<<(std::ostream& out,
                                const StorageResource& resource) {
  return out << "{pointer " << resource.as<void>() << ", offset "
             << resource.offset << ", size " << resource.size << ", binding "
             << resource.binding << "}";
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_COMPUTE_STORAGE_H_
