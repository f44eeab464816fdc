#include "stowage/tests/fake_driver/contents.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "stowage/tests/fake_driver/pattern.h"

namespace stowage::fake {
namespace {

TEST(Contents, RunsBehaveLikeAnArrayOfBytes) {
  constexpr uint64_t kSize = 300;
  std::mt19937_64 random(1);
  Contents contents;
  std::vector<uint8_t> model(kSize);
  contents.Write(0, kSize, Bytes::Repeating(0));

  for (int step = 0; step < 5000; ++step) {
    const uint64_t offset = random() % kSize;
    const uint64_t size = random() % (kSize - offset + 1) >> (random() % 4);
    const uint64_t value = random();
    const bool repeats = step % 3 == 0;
    for (uint64_t i = 0; i < size; ++i) {
      model[offset + i] =
          repeats ? value >> (i % 4 * 8) : PatternByte(value + i);
    }
    const Bytes sequence = step % 3 == 1 ? Bytes::Pattern(value)
                                         : Bytes::CopyOf(&model[offset], size);
    contents.Write(offset, size, repeats ? Bytes::Repeating(value) : sequence);

    const uint64_t from = random() % kSize;
    std::vector<uint8_t> read(kSize - from);
    contents.Read(from, read.size(),
                  [&](uint64_t at, uint64_t length, const Bytes& bytes) {
                    bytes.CopyTo(&read[at], length);
                  });
    ASSERT_TRUE(std::equal(read.begin(), read.end(), &model[from])) << step;
  }
}

TEST(Contents, AShiftedPatternOrAnotherSeedsDiffersAlmostEverywhere) {
  const Bytes pattern = Bytes::Pattern(PatternStart(1));
  for (const uint64_t shift : {1, 256, 2 << 20}) {
    EXPECT_GT(pattern.CountDifferent(pattern.Skip(shift), 1000), 980);
  }
  EXPECT_GT(pattern.CountDifferent(Bytes::Pattern(PatternStart(2)), 1000), 980);
}

}  // namespace
}  // namespace stowage::fake
