#include "stowage/runtime/error.h"

#include <array>
#include <cerrno>
#include <cstddef>
#include <system_error>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace stowage {
namespace {

using Code = absl::StatusCode;

struct KindInfo {
  const char* name;
  Code code;
};

// In the order of ErrorKind.
constexpr auto kKinds = std::to_array<KindInfo>({
    {"none", Code::kOk},
    {"invalid argument", Code::kInvalidArgument},
    {"never issued", Code::kNotFound},
    {"foreign id", Code::kNotFound},
    {"pending free", Code::kFailedPrecondition},
    {"freed", Code::kNotFound},
    {"out of range", Code::kOutOfRange},
    {"overflow", Code::kOutOfRange},
    {"stale binding", Code::kFailedPrecondition},
    {"never fits", Code::kResourceExhausted},
    {"out of memory", Code::kResourceExhausted},
    {"unavailable", Code::kUnavailable},
    {"capturing", Code::kFailedPrecondition},
    {"driver", Code::kInternal},
    {"system", Code::kInternal},
    {"other", Code::kUnknown},
    {"asleep", Code::kFailedPrecondition},
    {"stray write", Code::kDataLoss},
});
static_assert(kKinds.size() == static_cast<size_t>(ErrorKind::kStrayWrite) + 1);

constexpr const char* kKindKey = "stowage/kind";

const char* KeyOf(NativeCode::Domain domain) {
  constexpr std::array kKeys = {"stowage/cuda", "stowage/errno",
                                "stowage/nixl"};
  return kKeys[static_cast<size_t>(domain)];
}

}  // namespace

absl::Status MakeError(ErrorKind kind, const std::string& message,
                       std::optional<NativeCode> code) {
  const KindInfo& info = kKinds[static_cast<size_t>(kind)];
  absl::Status status(info.code, message);
  status.SetPayload(kKindKey, absl::Cord(info.name));
  if (code) {
    // Not from a temporary: Clang and GCC mangle that constructor differently.
    const std::string value = absl::StrCat(code->value);
    status.SetPayload(KeyOf(code->domain), absl::Cord(value));
  }
  return status;
}

absl::Status ErrnoError(const char* call) {
  const int error = errno;
  return MakeError(
      error == ENOMEM || error == ENOSPC ? ErrorKind::kOutOfMemory
                                         : ErrorKind::kSystem,
      absl::StrCat(call, " failed: ", std::generic_category().message(error)),
      NativeCode{NativeCode::Domain::kErrno, error});
}

ErrorKind KindOf(const absl::Status& status) {
  if (status.ok()) return ErrorKind::kNone;
  if (const auto name = status.GetPayload(kKindKey)) {
    for (size_t i = 0; i < kKinds.size(); ++i) {
      if (*name == kKinds[i].name) return static_cast<ErrorKind>(i);
    }
  }
  return ErrorKind::kOther;
}

std::optional<NativeCode> NativeCodeOf(const absl::Status& status) {
  for (auto domain : {NativeCode::Domain::kCuda, NativeCode::Domain::kErrno,
                      NativeCode::Domain::kNixl}) {
    const auto text = status.GetPayload(KeyOf(domain));
    int value = 0;
    if (text && absl::SimpleAtoi(std::string(*text), &value)) {
      return NativeCode{domain, value};
    }
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, ErrorKind kind) {
  return out << kKinds[static_cast<size_t>(kind)].name;
}

}  // namespace stowage
