#ifndef STOWAGE_RUNTIME_BUFFER_REGION_H_
#define STOWAGE_RUNTIME_BUFFER_REGION_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "stowage/runtime/buffer/storage_kind.h"

// What a CUcontext points at.
struct CUctx_st;

namespace stowage {

// A stretch of bytes of any kind. It owns nothing and may be copied freely.
struct Region {
  // A host address, a CUdeviceptr, or an offset in a file.
  uint64_t address = 0;
  uint64_t size = 0;
  StorageKind kind;
  // The CUcontext of pinned and device memory, where it is known. It means
  // nothing to another process, so it is neither serialised nor compared.
  CUctx_st* context = nullptr;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  // Fails with kOutOfRange, or with kOverflow if a sum passes 2^64.
  absl::StatusOr<Region> Slice(uint64_t start, uint64_t bytes) const;

  // Such as "device:0@0x7f4c00000000+4096".
  std::string ToString() const;
  static absl::StatusOr<Region> Parse(absl::string_view text);

  friend bool operator==(const Region& a, const Region& b) {
    return a.address == b.address && a.size == b.size && a.kind == b.kind;
  }
  template <typename H>
  friend H AbslHashValue(H state, const Region& region) {
    return H::combine(std::move(state), region.address, region.size,
                      region.kind);
  }
};

std::ostream& operator<<(std::ostream& out, const Region& region);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_REGION_H_
