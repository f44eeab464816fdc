#include "stowage/runtime/buffer/region.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage {

absl::StatusOr<Region> Region::Slice(uint64_t start, uint64_t bytes) const {
  if (RangeFits(start, bytes, size)) {
    return Region{address + start, bytes, kind, context};
  }
  return MakeError(
      start + bytes < start ? ErrorKind::kOverflow : ErrorKind::kOutOfRange,
      absl::StrCat(bytes, " bytes from offset ", start, " end past the ", size,
                   " bytes of the ", kind.ToString(), " region"));
}

std::string Region::ToString() const {
  return absl::StrCat(kind.ToString(), "@0x", absl::Hex(address), "+", size);
}

absl::StatusOr<Region> Region::Parse(absl::string_view text) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(text, absl::ByAnyChar("@+"));
  Region region;
  if (parts.size() != 3 || text[parts[0].size()] != '@' ||
      !absl::SimpleHexAtoi(parts[1], &region.address) ||
      !absl::SimpleAtoi(parts[2], &region.size) ||
      region.address + region.size < region.address) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("\"", text, "\" is not a region: write ",
                                  "KIND@0xADDRESS+SIZE, ending below 2^64"));
  }
  STOWAGE_ASSIGN_OR_RETURN(region.kind, StorageKind::Parse(parts[0]));
  return region;
}

std::ostream& operator<<(std::ostream& out, const Region& region) {
  return out << region.ToString();
}

}  // namespace stowage
