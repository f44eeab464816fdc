#include "stowage/tools/byte_size.h"

#include <cstdint>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage {
namespace {

TEST(ByteSize, ReadsUnitsExactly) {
  const std::pair<const char*, uint64_t> sizes[] = {
      {"0", 0},
      {"4096", 4096},
      {"7b", 7},
      {"2K", 2048},
      {"2kB", 2000},
      {"512Mi", 512 << 20},
      {" 1.5 GiB ", 3 << 29},
      {".5g", 1 << 29},
      {"4.1GB", 4'100'000'000},
      {"1TiB", uint64_t{1} << 40},
      {"18446744073709551615", UINT64_MAX},
  };
  for (const auto& [text, bytes] : sizes) {
    ASSERT_OK_AND_ASSIGN(const uint64_t parsed, ParseByteSize(text));
    EXPECT_EQ(parsed, bytes) << text;
  }
}

TEST(ByteSize, RejectsWhatIsNoSize) {
  for (const char* text : {"", "GiB", ".", "-1", "1,5G", "1.2.3", "1e9", "3 XB",
                           "16777216TiB", "18446744073709551616"}) {
    EXPECT_THAT(ParseByteSize(text),
                test::FailsWith(ErrorKind::kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace stowage
