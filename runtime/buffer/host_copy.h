// Fills and copies that need no GPU: among system memory, pinned memory and
// disk. They are done when they return, and wait for no stream. Copier
// (cuda_backend/copier.h) does the same for every kind, in stream order.

#ifndef STOWAGE_RUNTIME_BUFFER_HOST_COPY_H_
#define STOWAGE_RUNTIME_BUFFER_HOST_COPY_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"

namespace stowage {

// The shape of a 2-D copy, in bytes. A pitch is the distance between the starts
// of two rows.
struct Rows {
  uint64_t width = 0;
  uint64_t height = 1;
  uint64_t to_pitch = 0;
  uint64_t from_pitch = 0;
};

// Copies all of `from` into a buffer of the same size, or else the given rows.
// Fails, with nothing written, as CheckCopy does and for device memory.
absl::Status CopyOnHost(const Buffer& to, const Buffer& from,
                        std::optional<Rows> rows = std::nullopt);

absl::Status FillOnHost(const Buffer& to, uint8_t value);

// The rows that such a copy moves; one row if they all touch. Fails with
// kOutOfRange or kOverflow if they leave either buffer, and kInvalidArgument
// for unequal sizes, a pitch below the width, ends that overlap, or a read-only
// destination.
absl::StatusOr<Rows> CheckCopy(const Buffer& to, const Buffer& from,
                               std::optional<Rows> rows);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_HOST_COPY_H_
