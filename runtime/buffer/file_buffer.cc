#include "stowage/runtime/buffer/file_buffer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/buffer/file.h"

namespace stowage {
namespace {

// Opening a pipe by mistake must not hang. Regular files ignore O_NONBLOCK.
constexpr int kOpenFlags = O_CLOEXEC | O_NONBLOCK;

absl::Status OpenError(const std::string& path) {
  const int error = errno;
  const std::string call = absl::StrCat("opening ", path);
  errno = error;
  return ErrnoError(call.c_str());
}

absl::StatusOr<struct stat> StatRegularFile(int file, const std::string& path) {
  struct stat facts{};
  if (fstat(file, &facts) < 0) return ErrnoError("fstat");
  if (S_ISREG(facts.st_mode)) return facts;
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat(path, " is not a regular file"));
}

// The owner of what MapBuffer returns.
struct Mapping {
  Buffer disk;
  // Of the disk buffer's first byte.
  uint64_t address;
  std::shared_ptr<void> pages;
};

Buffer BufferIn(File file, uint64_t size, bool read_only) {
  const Region region{0, size, StorageKind::Disk(file.descriptor())};
  const BufferTraits traits{.read_only = read_only,
                            .direct_file = file.direct()};
  return Buffer::Own(region, std::move(file), traits);
}

}  // namespace

absl::StatusOr<Buffer> OpenFileBuffer(const std::string& path, uint64_t size) {
  int descriptor =
      open(path.c_str(), kOpenFlags | O_RDWR | O_CREAT | O_EXCL, 0666);
  const bool is_new = descriptor >= 0;
  if (!is_new && errno == EEXIST) {
    descriptor = open(path.c_str(), kOpenFlags | O_RDWR);
  }
  if (descriptor < 0) return OpenError(path);
  File file(descriptor, path);
  absl::Cleanup undo = [&] {
    if (is_new) unlink(path.c_str());
  };
  STOWAGE_ASSIGN_OR_RETURN(const struct stat facts,
                           StatRegularFile(descriptor, path));
  const uint64_t present = static_cast<uint64_t>(facts.st_blocks) * S_BLKSIZE;
  if (const absl::Status status = file.Preallocate(0, size, present);
      !status.ok()) {
    const bool is_restored = ftruncate(descriptor, facts.st_size) == 0;
    return MakeError(KindOf(status),
                     absl::StrCat(path, ": ", status.message(),
                                  is_restored ? "" : "; it may have grown"),
                     NativeCodeOf(status));
  }
  std::move(undo).Cancel();
  return BufferIn(std::move(file), size, /*read_only=*/false);
}

absl::StatusOr<Buffer> OpenFileBufferForReading(const std::string& path) {
  const int descriptor = open(path.c_str(), kOpenFlags | O_RDONLY);
  if (descriptor < 0) return OpenError(path);
  File file(descriptor, path);
  STOWAGE_ASSIGN_OR_RETURN(const struct stat facts,
                           StatRegularFile(descriptor, path));
  return BufferIn(std::move(file), static_cast<uint64_t>(facts.st_size),
                  /*read_only=*/true);
}

absl::StatusOr<Buffer> MapBuffer(const Buffer& disk) {
  const Region& region = disk.region();
  if (region.kind.type != StorageKind::Type::kDisk) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(region.ToString(), " is not on disk"));
  }
  if (region.size == 0) return Buffer();
  const bool read_only = disk.traits().read_only;
  const uint64_t skew = region.address % static_cast<uint64_t>(getpagesize());
  const uint64_t length = skew + region.size;
  void* start = mmap(nullptr, length, PROT_READ | (read_only ? 0 : PROT_WRITE),
                     MAP_SHARED, region.kind.device,
                     static_cast<off_t>(region.address - skew));
  if (start == MAP_FAILED) return ErrnoError("mmap");
  const uint64_t address = reinterpret_cast<uint64_t>(start) + skew;
  const auto unmap = [length](void* at) { munmap(at, length); };
  return Buffer::Own({address, region.size},
                     Mapping{disk, address, {start, unmap}},
                     {.read_only = read_only});
}

Region UnmappedRegionOf(const Buffer& buffer) {
  const Mapping* mapping = buffer.As<Mapping>();
  if (mapping == nullptr) return buffer.region();
  return *mapping->disk.region().Slice(
      buffer.region().address - mapping->address, buffer.size());
}

}  // namespace stowage
