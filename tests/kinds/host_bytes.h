// Bytes for the tests of buffers and copies.

#ifndef STOWAGE_TESTS_KINDS_HOST_BYTES_H_
#define STOWAGE_TESTS_KINDS_HOST_BYTES_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "stowage/runtime/buffer/buffer.h"

namespace stowage::test {

using HostBytes = std::vector<uint8_t>;

inline HostBytes RandomBytes(uint64_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  HostBytes bytes(size);
  for (uint64_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min<uint64_t>(sizeof(word), size - at));
  }
  return bytes;
}

inline Buffer ViewOf(const HostBytes& bytes) {
  return Buffer::Unowned(
      {reinterpret_cast<uint64_t>(bytes.data()), bytes.size()});
}

// The position of the first byte that differs, or -1.
inline int64_t FirstDifference(const HostBytes& a, const HostBytes& b) {
  if (a == b) return -1;
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first -
         a.begin();
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_KINDS_HOST_BYTES_H_
