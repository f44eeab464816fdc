// The values that name buffers. They own nothing and may be copied freely.

#ifndef STOWAGE_RUNTIME_STORAGE_HANDLE_H_
#define STOWAGE_RUNTIME_STORAGE_HANDLE_H_

#include <compare>
#include <cstdint>
#include <ostream>
#include <utility>

#include "absl/status/statusor.h"

namespace stowage {

// Unique in the process and never reused, so a stale or foreign id is always
// caught. No buffer has the default value.
struct StorageId {
  uint64_t value = 0;

  friend auto operator<=>(StorageId, StorageId) = default;
  template <typename H>
  friend H AbslHashValue(H state, StorageId id) {
    return H::combine(std::move(state), id.value);
  }
};

// A byte range of one buffer. ComputeStorage::Get checks it against the buffer.
struct StorageHandle {
  StorageId id;
  uint64_t offset = 0;
  uint64_t size = 0;

  // Narrower views of the same buffer. They fail with kOutOfRange if they
  // would leave this handle's range, and kOverflow if a sum passes 2^64.
  absl::StatusOr<StorageHandle> DropFront(uint64_t bytes) const;
  absl::StatusOr<StorageHandle> DropBack(uint64_t bytes) const;
  absl::StatusOr<StorageHandle> Slice(uint64_t start, uint64_t bytes) const;

  friend bool operator==(const StorageHandle&, const StorageHandle&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const StorageHandle& handle) {
    return H::combine(std::move(state), handle.id, handle.offset, handle.size);
  }
};

// Whether `bytes` bytes from `start` lie within `total` bytes.
constexpr bool RangeFits(uint64_t start, uint64_t bytes, uint64_t total) {
  return bytes <= total && start <= total - bytes;
}

// Says why RangeFits does not hold.
absl::Status RangeError(StorageId id, uint64_t start, uint64_t bytes,
                        uint64_t total);

std::ostream& operator<<(std::ostream& out, StorageId id);
std::ostream& operator<<(std::ostream& out, const StorageHandle& handle);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_STORAGE_HANDLE_H_
