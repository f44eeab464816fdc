#include "stowage/tools/byte_size.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

std::optional<uint64_t> UnitBytes(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  uint64_t binary = 1;
  uint64_t decimal = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    binary *= 1024;
    decimal *= 1000;
    if (unit == prefix || unit == prefix + "i" || unit == prefix + "ib") {
      return binary;
    }
    if (unit == prefix + "b") return decimal;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseByteSize(absl::string_view text) {
  const auto invalid = [text](const char* fault) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("\"", absl::CHexEscape(text), "\" ", fault));
  };
  text = absl::StripAsciiWhitespace(text);
  const size_t unit_start =
      std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<uint64_t> unit = UnitBytes(absl::AsciiStrToLower(
      absl::StripAsciiWhitespace(text.substr(unit_start))));

  // Whole-number arithmetic, because a double would make 4.1GB a byte short.
  std::string digits(text.substr(0, unit_start));
  size_t decimals = 0;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    decimals = digits.size() - point;
  }
  if (!unit || digits.empty() || digits.find('.') != std::string::npos) {
    return invalid("is not a size such as 4096, 512MiB, 1.5GiB or 80GB");
  }
  uint64_t number;
  if (!absl::SimpleAtoi(digits, &number)) return invalid("has too many digits");
  __uint128_t bytes = static_cast<__uint128_t>(number) * *unit;
  for (size_t i = 0; i < decimals; ++i) bytes /= 10;
  if (bytes > UINT64_MAX) return invalid("is 2^64 bytes or more");
  return static_cast<uint64_t>(bytes);
}

}  // namespace stowage
