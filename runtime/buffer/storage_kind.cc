#include "stowage/runtime/buffer/storage_kind.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

// In the order of StorageKind::Type.
constexpr std::array kNames = {"system", "pinned", "device", "disk"};

}  // namespace

std::string StorageKind::ToString() const {
  const char* name = kNames[static_cast<size_t>(type)];
  return type == Type::kSystem ? name : absl::StrCat(name, ":", device);
}

absl::StatusOr<StorageKind> StorageKind::Parse(absl::string_view text) {
  const size_t colon = text.find(':');
  const auto* name = std::find(
      kNames.begin(), kNames.end(),
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(0, colon))));
  if (name != kNames.end()) {
    StorageKind kind{static_cast<Type>(name - kNames.begin())};
    if (colon == absl::string_view::npos
            ? kind.type != Type::kDisk
            : kind.type != Type::kSystem &&
                  absl::SimpleAtoi(text.substr(colon + 1), &kind.device) &&
                  kind.device >= 0) {
      return kind;
    }
  }
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("\"", text, "\" is not a storage kind: write ",
                                "system, pinned:GPU, device:GPU or disk:FD"));
}

std::ostream& operator<<(std::ostream& out, StorageKind kind) {
  return out << kind.ToString();
}

}  // namespace stowage
