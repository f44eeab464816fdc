#include "stowage/runtime/buffer/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {
namespace {

// Below this, the page cache is quicker than a trip to the disk.
constexpr uint64_t kSmallestDirect = uint64_t{256} << 10;

// `call` is pread or pwrite.
template <typename Call, typename Byte>
absl::Status Transfer(Call call, const char* name, FileAccess file,
                      uint64_t offset, Byte* data, uint64_t size) {
  const Range whole{offset, offset + size};
  Range direct = whole.AlignedTo(kDirectAlignment);
  if (file.direct < 0 || direct.size() < kSmallestDirect ||
      (reinterpret_cast<uint64_t>(data) - offset) % kDirectAlignment != 0) {
    direct = {};
  }
  for (uint64_t at = offset; at < whole.end;) {
    const bool is_direct = direct.Contains({at, at + 1});
    uint64_t end = at < direct.begin ? direct.begin : whole.end;
    if (is_direct) end = direct.end;
    const ssize_t moved =
        call(is_direct ? file.direct : file.descriptor, data + (at - offset),
             end - at, static_cast<off_t>(at));
    if (moved > 0) {
      at += static_cast<uint64_t>(moved);
    } else if (moved == 0) {
      return MakeError(ErrorKind::kOutOfRange,
                       absl::StrCat("the file ends before byte ", at,
                                    ", which its buffer includes"));
    } else if (is_direct && (errno == EINVAL || errno == EFAULT)) {
      // The disk wants a coarser alignment, or cannot reach this memory.
      direct = {};
    } else if (errno != EINTR) {
      return ErrnoError(name);
    }
  }
  return absl::OkStatus();
}

}  // namespace

File::File(int descriptor, const std::string& path)
    : descriptor_(descriptor),
      direct_(open(path.c_str(), (fcntl(descriptor, F_GETFL) & O_ACCMODE) |
                                     O_DIRECT | O_CLOEXEC)) {}

absl::Status File::Preallocate(uint64_t offset, uint64_t size) const {
  if (size == 0) return absl::OkStatus();
  int error = 0;
  do {
    // On a file system without fallocate, this writes to every block.
    error = posix_fallocate(descriptor(), static_cast<off_t>(offset),
                            static_cast<off_t>(size));
  } while (error == EINTR);
  errno = error;
  return error == 0 ? absl::OkStatus() : ErrnoError("posix_fallocate");
}

absl::Status FileAccess::Read(uint64_t offset, char* data,
                              uint64_t size) const {
  return Transfer(pread, "pread", *this, offset, data, size);
}

absl::Status FileAccess::Write(uint64_t offset, const char* data,
                               uint64_t size) const {
  return Transfer(pwrite, "pwrite", *this, offset, data, size);
}

}  // namespace stowage
