#include "stowage/runtime/storage_handle.h"

#include <limits>

#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"

namespace stowage {

absl::StatusOr<StorageHandle> StorageHandle::DropFront(uint64_t bytes) const {
  if (bytes > size) return RangeError(id, 0, bytes, size);
  return Slice(bytes, size - bytes);
}

absl::StatusOr<StorageHandle> StorageHandle::DropBack(uint64_t bytes) const {
  if (bytes > size) return RangeError(id, 0, bytes, size);
  return Slice(0, size - bytes);
}

absl::StatusOr<StorageHandle> StorageHandle::Slice(uint64_t start,
                                                   uint64_t bytes) const {
  if (!RangeFits(offset, size, std::numeric_limits<uint64_t>::max())) {
    return RangeError(id, offset, size, 0);
  }
  if (!RangeFits(start, bytes, size)) return RangeError(id, start, bytes, size);
  return StorageHandle{id, offset + start, bytes};
}

absl::Status RangeError(StorageId id, uint64_t start, uint64_t bytes,
                        uint64_t total) {
  if (start + bytes < start) {
    return MakeError(
        ErrorKind::kOverflow,
        absl::StrFormat("buffer %#x: offset %d plus size %d overflows 64 bits",
                        id.value, start, bytes));
  }
  return MakeError(
      ErrorKind::kOutOfRange,
      absl::StrFormat("buffer %#x: bytes %d to %d are past the end at %d",
                      id.value, start, start + bytes, total));
}

std::ostream& operator<<(std::ostream& out, StorageId id) {
  return out << absl::StreamFormat("%#x", id.value);
}

std::ostream& operator<<(std::ostream& out, const StorageHandle& handle) {
  return out << "{id " << handle.id << ", offset " << handle.offset << ", size "
             << handle.size << "}";
}

}  // namespace stowage
