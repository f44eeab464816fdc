#include "stowage/tests/fake_driver/contents.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "stowage/tests/fake_driver/pattern.h"

namespace stowage::fake {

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
  rest.position_ += count;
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

void Contents::Write(uint64_t offset, uint64_t size, const Bytes& bytes) {
  if (size == 0) return;
  const uint64_t end = offset + size;
  const auto past = runs_.upper_bound(end);
  const auto& [last_start, last_bytes] = *std::prev(past);
  Bytes tail = last_bytes.Skip(end - last_start);
  auto next = runs_.erase(runs_.lower_bound(offset), past);
  next = runs_.emplace_hint(next, end, std::move(tail));
  runs_.emplace_hint(next, offset, bytes);
}

void Contents::Read(uint64_t offset, uint64_t size, RunVisitor visit) const {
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
