// Seeded random programs against the shadow model. For a longer or another run:
//
//   ./dev bazel run //tests/model:model_test -- --operations=100000000 --seed=7

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "gtest/gtest.h"
#include "stowage/tests/model/program.h"
#include "stowage/tests/model/run.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {
namespace {

#ifdef NDEBUG
int64_t operations = 500'000;
#else
int64_t operations = 100'000;  // The sanitizers are many times slower.
#endif
uint64_t first_seed = 0;

// Short programs find most faults, but only long ones wear a pool in.
int LengthFor(uint64_t seed) {
  return seed % 64 == 63 ? 20'000 : 100 << seed % 5;
}

TEST(ModelTest, OneThread) {
  int64_t done = 0;
  uint64_t seed = first_seed;
  for (; done < operations; ++seed) {
    const Program program = RandomProgram(seed, LengthFor(seed));
    if (const std::string fault = FaultOf(program); !fault.empty()) {
      std::cout << "seed " << seed << ": " << fault << '\n' << std::flush;
      FAIL() << ShrinkAndDescribe(program);
    }
    done += std::ssize(program.operations);
  }
  std::cout << done << " operations in " << seed - first_seed << " programs\n";
}

// The threads' timing differs from run to run, so there is nothing to shrink.
TEST(ModelTest, FourThreads) {
  constexpr int kThreads = 4;
  constexpr int kLength = 2000;
  uint64_t seed = first_seed;
  for (int64_t done = 0; done < operations / 2; done += kThreads * kLength) {
    std::vector<Program> programs;
    while (programs.size() < kThreads) {
      Program program = RandomProgram(seed++, kLength);
      if (program.memory != Memory::kSystem) programs.push_back(program);
    }
    ASSERT_EQ(FaultOfThreads(programs), "") << "before seed " << seed;
  }
}

}  // namespace
}  // namespace stowage::model

int main(int argc, char** argv) {
  stowage::test::InstallTestDriver();
  ::testing::InitGoogleTest(&argc, argv);
  CLI::App app("Runs random programs against a shadow model.");
  app.add_option("--operations", stowage::model::operations,
                 "On one thread; half as many more run on four")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--seed", stowage::model::first_seed, "Of the first program")
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  return RUN_ALL_TESTS();
}
