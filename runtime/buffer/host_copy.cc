#include "stowage/runtime/buffer/host_copy.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/buffer/file_buffer.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {
namespace {

using Type = StorageKind::Type;

absl::Status Invalid(const std::string& message) {
  return MakeError(ErrorKind::kInvalidArgument, message);
}

// The bytes from the first row's start to the last one's end.
absl::StatusOr<uint64_t> ExtentOf(const Region& region, const Rows& rows,
                                  uint64_t pitch) {
  if (rows.height > 1 && pitch < rows.width) {
    return Invalid(absl::StrCat("a pitch of ", pitch,
                                " is less than the width of ", rows.width));
  }
  uint64_t last_row = 0;
  if (__builtin_mul_overflow(rows.height - 1, pitch, &last_row)) {
    return MakeError(ErrorKind::kOverflow,
                     absl::StrCat(rows.height, " rows at a pitch of ", pitch,
                                  " pass 2^64 bytes"));
  }
  STOWAGE_RETURN_IF_ERROR(region.Slice(last_row, rows.width).status());
  return last_row + rows.width;
}

// Walks both ends' rows in address order.
bool RowsOverlap(Range to, Range from, const Rows& rows) {
  if (!to.Overlaps(from)) return false;
  while (!to.Front(rows.width).Overlaps(from.Front(rows.width))) {
    const bool to_is_lower = to.begin < from.begin;
    Range& lower = to_is_lower ? to : from;
    if (lower.size() == rows.width) return false;
    lower.begin += to_is_lower ? rows.to_pitch : rows.from_pitch;
  }
  return true;
}

bool ShareAddresses(StorageKind a, StorageKind b) {
  if (a.type == Type::kDisk && b.type == Type::kDisk) {
    return IsSameFile(a.device, b.device);
  }
  return a == b || (a.cpu_reachable() && b.cpu_reachable());
}

absl::Status CheckOnHost(const Buffer& buffer) {
  if (buffer.kind().type != Type::kDevice) return absl::OkStatus();
  return Invalid(absl::StrCat(buffer.region().ToString(),
                              " is device memory: use a Copier"));
}

FileAccess AccessTo(const Buffer& disk) {
  return {disk.kind().device, disk.traits().direct_file};
}

// Writes `size` bytes of a file from `start` on, a piece at a time.
// `produce(done, data, bytes)` provides each piece.
template <typename Produce>
absl::Status WriteInPieces(const Buffer& disk, uint64_t start, uint64_t size,
                           Produce produce) {
  constexpr uint64_t kPiece = 4 * kMiB;
  std::vector<char> room(std::min(size, kPiece) + kDirectAlignment);
  const uint64_t offset = disk.region().address + start;
  char* data =
      room.data() +
      (offset - reinterpret_cast<uint64_t>(room.data())) % kDirectAlignment;
  for (uint64_t done = 0; done < size; done += kPiece) {
    const uint64_t bytes = std::min(kPiece, size - done);
    STOWAGE_RETURN_IF_ERROR(produce(done, data, bytes));
    STOWAGE_RETURN_IF_ERROR(AccessTo(disk).Write(offset + done, data, bytes));
  }
  return absl::OkStatus();
}

absl::Status CopyRow(const Buffer& to, uint64_t to_start, const Buffer& from,
                     uint64_t from_start, uint64_t size) {
  const auto read = [&](uint64_t done, char* data, uint64_t bytes) {
    return AccessTo(from).Read(from.region().address + from_start + done, data,
                               bytes);
  };
  if (from.kind().type == Type::kDisk) {
    return to.kind().type == Type::kDisk
               ? WriteInPieces(to, to_start, size, read)
               : read(0, to.region().as<char>() + to_start, size);
  }
  const char* data = from.region().as<char>() + from_start;
  if (to.kind().type == Type::kDisk) {
    return AccessTo(to).Write(to.region().address + to_start, data, size);
  }
  std::memcpy(to.region().as<char>() + to_start, data, size);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Rows> CheckCopy(const Buffer& to, const Buffer& from,
                               std::optional<Rows> rows) {
  STOWAGE_RETURN_IF_ERROR(to.CheckWritable());
  if (!rows && to.size() != from.size()) {
    return Invalid(absl::StrCat("cannot copy ", from.size(), " bytes into ",
                                to.size(), ": slice the larger buffer"));
  }
  const Rows shape = rows.value_or(Rows{.width = from.size()});
  if (shape.width == 0 || shape.height == 0) return Rows{.height = 0};
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t written,
                           ExtentOf(to.region(), shape, shape.to_pitch));
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t read,
                           ExtentOf(from.region(), shape, shape.from_pitch));
  const auto overlap = [&](const Region& target, const Region& source) {
    return ShareAddresses(target.kind, source.kind) &&
           RowsOverlap({target.address, target.address + written},
                       {source.address, source.address + read}, shape);
  };
  if (overlap(to.region(), from.region()) ||
      overlap(UnmappedRegionOf(to), UnmappedRegionOf(from))) {
    return Invalid(
        absl::StrCat("the copy's ends overlap: ", to.region().ToString(),
                     " and ", from.region().ToString()));
  }
  const uint64_t bytes = shape.width * shape.height;
  if (written != bytes || read != bytes) return shape;
  return Rows{bytes, 1, bytes, bytes};
}

absl::Status CopyOnHost(const Buffer& to, const Buffer& from,
                        std::optional<Rows> rows) {
  STOWAGE_RETURN_IF_ERROR(CheckOnHost(to));
  STOWAGE_RETURN_IF_ERROR(CheckOnHost(from));
  STOWAGE_ASSIGN_OR_RETURN(const Rows shape, CheckCopy(to, from, rows));
  for (uint64_t row = 0; row < shape.height; ++row) {
    STOWAGE_RETURN_IF_ERROR(CopyRow(to, row * shape.to_pitch, from,
                                    row * shape.from_pitch, shape.width));
  }
  return absl::OkStatus();
}

absl::Status FillOnHost(const Buffer& to, uint8_t value) {
  STOWAGE_RETURN_IF_ERROR(CheckOnHost(to));
  STOWAGE_RETURN_IF_ERROR(to.CheckWritable());
  const auto fill = [value](uint64_t /*done*/, char* data, uint64_t bytes) {
    std::fill_n(data, bytes, static_cast<char>(value));
    return absl::OkStatus();
  };
  return to.kind().type == Type::kDisk
             ? WriteInPieces(to, 0, to.size(), fill)
             : fill(0, to.region().as<char>(), to.size());
}

}  // namespace stowage
