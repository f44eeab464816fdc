#include "CLI/CLI.hpp"
#include "gtest/gtest.h"
#include "stowage/tests/soak/soak.h"
#include "stowage/tests/support/test_driver.h"

int main(int argc, char** argv) {
  using stowage::test::soak_flags;
  stowage::test::InstallTestDriver();
  ::testing::InitGoogleTest(&argc, argv);
  CLI::App app("Checks every byte of many buffers on lagging streams.");
  app.add_option("--operations", soak_flags.operations,
                 "Allocations, frees and kernels that write or check a buffer")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--seed", soak_flags.seed)->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  return RUN_ALL_TESTS();
}
