#include "stowage/cuda_backend/check/guarded_buffer.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace stowage {

uint64_t GuardedBuffer::BlockSizeFor(const Arena& arena, uint64_t size) {
  return 2 * kGuardBytes + arena.alignment() - kMinAlignment +
         arena.PaddedSize(size);
}

GuardedBuffer GuardedBuffer::In(const Allocation& block, const Arena& arena,
                                uint64_t size) {
  const uint64_t address =
      RoundUp(block.address + kGuardBytes, arena.alignment());
  return {.block = block, .bytes = {address, address + size}};
}

absl::InlinedVector<Range, 3> GuardedBuffer::Forbidden() const {
  const Range before{block.address, bytes.begin};
  const Range past{bytes.end, block.address + block.size};
  if (poisoned) return {before, bytes, past};
  return {before, past};
}

std::string GuardedBuffer::Describe(Range written) const {
  std::string text = id != 0
                         ? absl::StrFormat("buffer %#x at %#x", id, bytes.begin)
                         : absl::StrFormat("pointer %#x", bytes.begin);
  absl::StrAppend(
      &text, " (", bytes.size(), " bytes, ",
      label != nullptr
          ? absl::StrCat("label \"", absl::Utf8SafeCEscape(label->text), "\"")
          : "no label",
      ") was written ",
      written.begin < bytes.begin  ? "before its start"
      : written.begin >= bytes.end ? "past its end"
                                   : "after it was freed");
  const auto first = static_cast<int64_t>(written.begin - bytes.begin);
  const auto last = static_cast<int64_t>(written.end - 1 - bytes.begin);
  absl::StrAppend(&text,
                  first == last
                      ? absl::StrCat(", at offset ", first)
                      : absl::StrCat(", from offset ", first, " to ", last),
                  reused ? "; or an earlier temporary of its graph was, which "
                           "had the same address and size"
                         : "");
  return text;
}

}  // namespace stowage
