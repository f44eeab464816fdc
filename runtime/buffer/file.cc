#include "stowage/runtime/buffer/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/range.h"
#include "stowage/runtime/statistics.h"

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

absl::Status NoRoomError(int error, const std::string& message) {
  return MakeError(ErrorKind::kOutOfMemory, message,
                   NativeCode{NativeCode::Domain::kErrno, error});
}

absl::Status CheckFileSize(uint64_t size) {
  const uint64_t limit = FileSizeLimit();
  if (size <= limit) return absl::OkStatus();
  return NoRoomError(
      EFBIG, absl::StrCat("a file of ", size, " bytes is needed, and this ",
                          "process's limit (ulimit -f) is ", limit));
}

// An attempt that cannot work would fill the disk for everyone on its way.
absl::Status CheckRoom(int file, uint64_t size) {
  struct statvfs disk{};
  if (fstatvfs(file, &disk) < 0) return ErrnoError("fstatvfs");
  const uint64_t room = disk.f_bavail * disk.f_frsize;
  if (size <= room) return absl::OkStatus();
  return NoRoomError(ENOSPC,
                     absl::StrCat("the disk has room for ", FormatBytes(room),
                                  " more, not ", FormatBytes(size)));
}

// With the same flags, so that it blocks no more than the first opening did.
Descriptor OpenDirect(int file, const std::string& path) {
  const int flags = fcntl(file, F_GETFL) & (O_ACCMODE | O_NONBLOCK);
  Descriptor direct(open(path.c_str(), flags | O_DIRECT | O_CLOEXEC));
  // Another file may have been renamed to `path` meanwhile.
  if (!IsSameFile(file, direct.get())) direct = {};
  return direct;
}

}  // namespace

uint64_t FileSizeLimit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

absl::StatusOr<Descriptor> NewMemoryFile(const char* name, uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(CheckFileSize(size));
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file.get() < 0) return ErrnoError("memfd_create");
  if (ftruncate(file.get(), static_cast<off_t>(size)) < 0) {
    return ErrnoError("ftruncate");
  }
  return file;
}

bool IsSameFile(int a, int b) {
  struct stat first{};
  struct stat second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

File::File(int descriptor, const std::string& path)
    : descriptor_(descriptor), direct_(OpenDirect(descriptor, path)) {}

absl::Status File::Preallocate(uint64_t offset, uint64_t size,
                               uint64_t present) const {
  if (size == 0) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(CheckFileSize(offset + size));
  STOWAGE_RETURN_IF_ERROR(
      CheckRoom(descriptor(), size - std::min(size, present)));
  int error = 0;
  do {
    // On a file system without fallocate, this writes to every block.
    error = posix_fallocate(descriptor(), static_cast<off_t>(offset),
                            static_cast<off_t>(size));
  } while (error == EINTR);
  if (error == 0) return absl::OkStatus();
  errno = error;
  absl::Status failure = ErrnoError("posix_fallocate");
  if (error != EDQUOT && error != EFBIG) return failure;
  return NoRoomError(error, std::string(failure.message()));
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
