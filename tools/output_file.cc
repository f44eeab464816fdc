#include "stowage/tools/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

namespace fs = std::filesystem;

// As many as Linux follows.
constexpr int kMostLinks = 40;

// Where opening `path` leads. The library does not follow a link whose target
// is yet to be made.
fs::path Destination(fs::path path) {
  std::error_code error;
  path = fs::absolute(path, error);
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error); ++i) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  const fs::path resolved = fs::weakly_canonical(path, error);
  return error ? path : resolved;
}

// Never kOutOfMemory: a full disk does not mean that the job does not fit.
absl::Status WriteError(const std::string& path) {
  const absl::Status error = ErrnoError("write");
  return MakeError(ErrorKind::kSystem,
                   absl::StrCat(path, ": ", error.message()),
                   NativeCodeOf(error));
}

}  // namespace

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code one_is_missing;
  return fs::equivalent(a, b, one_is_missing) ||
         Destination(a) == Destination(b);
}

absl::Status CheckOutput(const std::string& path) {
  std::error_code error;
  const fs::file_status file = fs::status(path, error);
  // `--snapshot logs/*.csv` would otherwise destroy the first log.
  if (fs::exists(file) && (absl::EndsWithIgnoreCase(path, ".csv") ||
                           absl::EndsWithIgnoreCase(path, ".xz"))) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(path, " has the name of a log, so it is not ",
                                  "replaced; give the output another name"));
  }
  if (fs::is_directory(file)) {
    errno = EISDIR;
    return WriteError(path);
  }
  const fs::path changed =
      fs::exists(file) ? fs::path(path) : Destination(path).parent_path() / "";
  return eaccess(changed.c_str(), W_OK) == 0 ? absl::OkStatus()
                                             : WriteError(path);
}

absl::Status WriteOutput(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return WriteError(path);
  const bool written =
      std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (std::fclose(file) != 0 || !written) return WriteError(path);
  return absl::OkStatus();
}

}  // namespace stowage
