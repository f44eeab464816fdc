#include "stowage/tests/fake_driver/contents.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "stowage/tests/fake_driver/pattern.h"
#include "stowage/tests/fake_driver/violations.h"

namespace stowage::fake {
namespace {

void WriteFile(int file, uint64_t offset, uint64_t size, const Bytes& bytes) {
  const auto at = static_cast<off_t>(offset);
  const auto length = static_cast<off_t>(size);
  if (bytes.IsZeros() &&
      fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, length) ==
          0) {
    return;
  }
  std::vector<uint8_t> data(size);
  bytes.CopyTo(data.data(), size);
  if (pwrite(file, data.data(), size, at) != length) {
    RecordViolation("the file behind exported memory could not be written");
  }
}

Bytes ReadFile(int file, uint64_t offset, uint64_t size) {
  std::vector<uint8_t> data(size);
  if (pread(file, data.data(), size, static_cast<off_t>(offset)) !=
      std::ssize(data)) {
    RecordViolation("the file behind exported memory could not be read");
  }
  return Bytes::CopyOf(data.data(), size);
}

}  // namespace

Bytes Bytes::Pattern(uint64_t position) {
  return Bytes(Kind::kPattern).Skip(position);
}

Bytes Bytes::Repeating(uint32_t word) {
  Bytes bytes(Kind::kRepeating);
  bytes.word_ = word;
  return bytes;
}

Bytes Bytes::CopyOf(const void* data, uint64_t size) {
  const auto* first = static_cast<const uint8_t*>(data);
  Bytes bytes(Kind::kLiteral);
  bytes.literal_ = std::make_shared<std::vector<uint8_t>>(first, first + size);
  return bytes;
}

Bytes Bytes::Skip(uint64_t count) const {
  Bytes rest = *this;
  // Equal fills then have equal recipes.
  if (kind_ == Kind::kRepeating) {
    rest.word_ = std::rotr(word_, static_cast<int>(count % sizeof(word_) * 8));
  } else {
    rest.position_ += count;
  }
  return rest;
}

uint8_t Bytes::At(uint64_t index) const {
  const uint64_t position = position_ + index;
  if (kind_ == Kind::kPattern) return PatternByte(position);
  if (kind_ == Kind::kLiteral) return (*literal_)[position];
  return static_cast<uint8_t>(word_ >> (position % sizeof(word_) * 8));
}

void Bytes::CopyTo(void* destination, uint64_t size) const {
  auto* out = static_cast<uint8_t*>(destination);
  if (kind_ == Kind::kLiteral) {
    std::copy_n(literal_->data() + position_, size, out);
    return;
  }
  for (uint64_t i = 0; i < size; ++i) out[i] = At(i);
}

uint64_t Bytes::CountDifferent(const Bytes& other, uint64_t size) const {
  if (*this == other) return 0;
  uint64_t count = 0;
  for (uint64_t i = 0; i < size; ++i) count += At(i) != other.At(i) ? 1 : 0;
  return count;
}

Contents::Contents() { runs_.emplace(0, Bytes::Repeating(0xDEADBEEF)); }

Contents::~Contents() {
  if (file_ >= 0) close(file_);
}

void Contents::MoveToFile(int file, uint64_t size) {
  Read(0, size, [&](uint64_t at, uint64_t length, const Bytes& bytes) {
    WriteFile(file, at, length, bytes);
  });
  UseFile(file);
}

void Contents::Write(uint64_t offset, uint64_t size, const Bytes& bytes) {
  if (size == 0) return;
  if (file_ >= 0) return WriteFile(file_, offset, size, bytes);
  const uint64_t end = offset + size;
  const auto past = runs_.upper_bound(end);
  const auto& [last_start, last_bytes] = *std::prev(past);
  Bytes tail = last_bytes.Skip(end - last_start);
  auto next = runs_.erase(runs_.lower_bound(offset), past);
  next = runs_.emplace_hint(next, end, std::move(tail));
  runs_.emplace_hint(next, offset, bytes);
}

void Contents::Read(uint64_t offset, uint64_t size, RunVisitor visit) const {
  if (file_ >= 0) return visit(0, size, ReadFile(file_, offset, size));
  const uint64_t end = offset + size;
  auto run = std::prev(runs_.upper_bound(offset));
  for (uint64_t at = offset; at < end;) {
    const Bytes bytes = run->second.Skip(at - run->first);
    ++run;
    const uint64_t stop = run == runs_.end() ? end : std::min(end, run->first);
    visit(at - offset, stop - at, bytes);
    at = stop;
  }
}

}  // namespace stowage::fake
