#include "stowage/tools/line_reader.h"

#include <lzma.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

constexpr size_t kChunkBytes = 64 << 10;
constexpr size_t kLongestLine = 1 << 20;

// Cuts text that arrives in chunks into lines.
class LineSplitter {
 public:
  explicit LineSplitter(
      absl::FunctionRef<absl::Status(absl::string_view)> on_line)
      : on_line_(on_line) {}

  absl::Status Add(absl::string_view text) {
    while (!text.empty()) {
      if (std::exchange(after_carriage_return_, false) && text[0] == '\n') {
        text.remove_prefix(1);
        continue;
      }
      const auto end = std::ranges::find_if(
          text, [](char c) { return c == '\n' || c == '\r'; });
      line_.append(text.begin(), end);
      if (line_.size() > kLongestLine) {
        return AtLine("the line is over 1 MiB long, so this is not a log");
      }
      if (end == text.end()) break;
      after_carriage_return_ = *end == '\r';
      text.remove_prefix(end - text.begin() + 1);
      STOWAGE_RETURN_IF_ERROR(EndLine());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() { return line_.empty() ? absl::OkStatus() : EndLine(); }

 private:
  absl::Status EndLine() {
    if (const absl::Status status = on_line_(line_); !status.ok()) {
      return AtLine(status.message());
    }
    line_.clear();
    ++number_;
    return absl::OkStatus();
  }

  absl::Status AtLine(absl::string_view message) const {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("line ", number_, ": ", message));
  }

  absl::FunctionRef<absl::Status(absl::string_view)> on_line_;
  std::string line_;
  uint64_t number_ = 1;
  bool after_carriage_return_ = false;
};

absl::Status XzError(lzma_ret result) {
  return MakeError(ErrorKind::kInvalidArgument,
                   result == LZMA_FORMAT_ERROR ? "not an xz file"
                   : result == LZMA_BUF_ERROR  ? "the xz file is cut short"
                   : result == LZMA_MEM_ERROR  ? "no memory to decompress"
                                               : "the xz file is damaged");
}

// An empty `input` means that the file has ended.
absl::Status Decompress(lzma_stream& xz, absl::string_view input,
                        LineSplitter& lines) {
  std::vector<char> text(kChunkBytes);
  xz.next_in = reinterpret_cast<const uint8_t*>(input.data());
  xz.avail_in = input.size();
  lzma_ret result = LZMA_OK;
  while (result != LZMA_STREAM_END && (xz.avail_in > 0 || input.empty())) {
    xz.next_out = reinterpret_cast<uint8_t*>(text.data());
    xz.avail_out = text.size();
    result = lzma_code(&xz, input.empty() ? LZMA_FINISH : LZMA_RUN);
    if (result != LZMA_OK && result != LZMA_STREAM_END) return XzError(result);
    STOWAGE_RETURN_IF_ERROR(
        lines.Add({text.data(), text.size() - xz.avail_out}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ForEachLine(
    const std::string& path,
    absl::FunctionRef<absl::Status(absl::string_view line)> on_line,
    absl::FunctionRef<void(double fraction)> on_progress) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return ErrnoError("open");
  const absl::Cleanup close = [file] { std::fclose(file); };
  std::error_code has_no_size;  // A pipe, for one.
  const uint64_t file_bytes = std::filesystem::file_size(path, has_no_size);

  const bool compressed = absl::EndsWithIgnoreCase(path, ".xz");
  lzma_stream xz = LZMA_STREAM_INIT;
  const absl::Cleanup end_xz = [&xz] { lzma_end(&xz); };
  if (compressed) {
    const lzma_ret result =
        lzma_stream_decoder(&xz, UINT64_MAX, LZMA_CONCATENATED);
    if (result != LZMA_OK) return XzError(result);
  }

  LineSplitter lines(on_line);
  std::vector<char> buffer(kChunkBytes);
  for (uint64_t done = 0;;) {
    const absl::string_view chunk(
        buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file));
    if (std::ferror(file) != 0) return ErrnoError("read");
    STOWAGE_RETURN_IF_ERROR(compressed ? Decompress(xz, chunk, lines)
                                       : lines.Add(chunk));
    if (chunk.empty()) return lines.Finish();
    done += chunk.size();
    if (!has_no_size && done <= file_bytes) {
      on_progress(static_cast<double>(done) / file_bytes);
    }
  }
}

}  // namespace stowage
