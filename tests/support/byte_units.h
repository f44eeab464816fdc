#ifndef STOWAGE_TESTS_SUPPORT_BYTE_UNITS_H_
#define STOWAGE_TESTS_SUPPORT_BYTE_UNITS_H_

#include <cstdint>

namespace stowage::test {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_BYTE_UNITS_H_
