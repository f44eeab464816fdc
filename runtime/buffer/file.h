// The system calls behind disk buffers, and behind memory that is a file.

#ifndef STOWAGE_RUNTIME_BUFFER_FILE_H_
#define STOWAGE_RUNTIME_BUFFER_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/descriptor.h"

namespace stowage {

// Direct I/O needs offsets, sizes and addresses that are multiples of this.
inline constexpr uint64_t kDirectAlignment = 4096;

// This process's `ulimit -f` in bytes, past which the kernel would kill it. The
// calls here that lengthen a file fail with kOutOfMemory instead.
uint64_t FileSizeLimit();

// `size` bytes of zeros in RAM, which can be sealed.
absl::StatusOr<Descriptor> NewMemoryFile(const char* name, uint64_t size);

// False also if either descriptor is not open.
bool IsSameFile(int a, int b);

// Owns one open file.
class File {
 public:
  // Takes over `descriptor`, which is `path` opened.
  File(int descriptor, const std::string& path);

  int descriptor() const { return descriptor_.get(); }
  // The same file for direct I/O, or -1 if its file system has none.
  int direct() const { return direct_.get(); }

  // Sets disk space aside for the range, and keeps what the range holds. Up to
  // `present` bytes of it may have their space already. Fails with kOutOfMemory
  // for a full disk, a spent quota or too long a file.
  absl::Status Preallocate(uint64_t offset, uint64_t size,
                           uint64_t present = 0) const;

 private:
  Descriptor descriptor_;
  Descriptor direct_;
};

// Any range, at any address. A large range bypasses the page cache, but for its
// ends, if there is a `direct` descriptor and `data` and `offset` are equal
// modulo kDirectAlignment.
struct FileAccess {
  int descriptor;
  int direct;

  absl::Status Read(uint64_t offset, char* data, uint64_t size) const;
  absl::Status Write(uint64_t offset, const char* data, uint64_t size) const;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_FILE_H_
