#ifndef STOWAGE_RUNTIME_BUFFER_UNIQUE_BUFFER_H_
#define STOWAGE_RUNTIME_BUFFER_UNIQUE_BUFFER_H_

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "stowage/runtime/buffer/region.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage {

class Lease;

// What copies need to know of a buffer's memory, beyond its region.
struct BufferTraits {
  bool read_only = false;
  // Of memory from a pool.
  Lease* lease = nullptr;
  // A disk region's file once more, opened for direct I/O; or -1.
  int direct_file = -1;
};

// The sole owner of memory from Storage::AllocBuffer. It frees the memory when
// it ends, on any thread and with no Flush, in order behind the work launched
// so far on its storage's stream. It may outlive the storage, which then no
// longer orders anything.
class UniqueBuffer {
 public:
  // Empty, like one that has been moved from.
  UniqueBuffer() = default;
  // For storages. `free` keeps `traits.lease` alive.
  UniqueBuffer(const Region& region, const StorageHandle& handle,
               const BufferTraits& traits, absl::AnyInvocable<void()> free)
      : parts_{region, handle, traits, std::move(free)} {}

  UniqueBuffer(UniqueBuffer&& other) noexcept
      : parts_(std::exchange(other.parts_, {})) {}
  UniqueBuffer& operator=(UniqueBuffer other) noexcept {
    std::swap(parts_, other.parts_);
    return *this;
  }
  ~UniqueBuffer() {
    if (parts_.free) parts_.free();
  }

  const Region& region() const { return parts_.region; }
  // For Get and kernel launches, not for Dealloc.
  const StorageHandle& handle() const { return parts_.handle; }
  const BufferTraits& traits() const { return parts_.traits; }

 private:
  struct Parts {
    Region region;
    StorageHandle handle;
    BufferTraits traits;
    absl::AnyInvocable<void()> free;
  };

  Parts parts_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_UNIQUE_BUFFER_H_
