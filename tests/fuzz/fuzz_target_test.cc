// Keeps the fuzz target working where there is no libFuzzer.

#include "stowage/tests/fuzz/fuzz_target.h"

#include <cstdint>
#include <random>
#include <sstream>
#include <vector>

#include "gtest/gtest.h"

namespace stowage::model {
namespace {

TEST(FuzzTarget, DecodesWholeOperations) {
  const Program program = DecodeProgram({1, 2, 3, 1, 4, 5, 0, 1, 12, 0, 0});
  EXPECT_EQ((std::ostringstream() << program).str(),
            "{Memory::kDriverPool, 64, 3, {\n"
            "      {kMalloc, 4, 5, 1048576},\n"
            "  }}");
}

TEST(FuzzTarget, FindsNothingInSeededBytes) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 2000; size += 1 + size / 64) {
    std::vector<uint8_t> bytes(size);
    for (uint8_t& byte : bytes) byte = random();
    EXPECT_EQ(LLVMFuzzerTestOneInput(bytes.data(), bytes.size()), 0);
  }
}

}  // namespace
}  // namespace stowage::model
