// The bytes that tests write and check.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_PATTERN_H_
#define STOWAGE_TESTS_FAKE_DRIVER_PATTERN_H_

#include <cstdint>

namespace stowage::fake {

// One endless pseudo-random sequence. A pattern is a stretch of it, so bytes
// that are shifted differ just as another buffer's do. The GPU's test kernels
// compute the same function.
constexpr uint8_t PatternByte(uint64_t position) {
  uint64_t mixed = position * 0x9E3779B97F4A7C15;
  mixed ^= mixed >> 32;
  return static_cast<uint8_t>(mixed * 0xD6E8FEB86659FD93 >> 56);
}

// Where the pattern of `seed` starts in that sequence.
constexpr uint64_t PatternStart(uint64_t seed) {
  return seed * 0xA0761D6478BD642F;
}

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_PATTERN_H_
