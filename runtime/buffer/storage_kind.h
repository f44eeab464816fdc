#ifndef STOWAGE_RUNTIME_BUFFER_STORAGE_KIND_H_
#define STOWAGE_RUNTIME_BUFFER_STORAGE_KIND_H_

#include <ostream>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace stowage {

// Where bytes lie, and so who can reach them.
struct StorageKind {
  enum class Type { kSystem, kPinned, kDevice, kDisk };

  Type type = Type::kSystem;
  // The GPU's ordinal for pinned and device memory, the file's descriptor for
  // disk, and 0 for system memory.
  int device = 0;

  static constexpr StorageKind System() { return {}; }
  static constexpr StorageKind Pinned(int gpu) { return {Type::kPinned, gpu}; }
  static constexpr StorageKind Device(int gpu) { return {Type::kDevice, gpu}; }
  static constexpr StorageKind Disk(int file) { return {Type::kDisk, file}; }

  // Whether an address of this kind can be dereferenced there.
  bool cpu_reachable() const {
    return type == Type::kSystem || type == Type::kPinned;
  }
  bool gpu_reachable() const {
    return type == Type::kPinned || type == Type::kDevice;
  }

  // "system", "pinned:0", "device:1" or "disk:7".
  std::string ToString() const;
  // The reverse, in any letter case. A GPU's ordinal may be left out for 0.
  static absl::StatusOr<StorageKind> Parse(absl::string_view text);

  friend bool operator==(StorageKind, StorageKind) = default;
  template <typename H>
  friend H AbslHashValue(H state, StorageKind kind) {
    return H::combine(std::move(state), kind.type, kind.device);
  }
};

std::ostream& operator<<(std::ostream& out, StorageKind kind);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_STORAGE_KIND_H_
