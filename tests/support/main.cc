#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/tests/support/test_driver.h"

int main(int argc, char** argv) {
  stowage::test::InstallTestDriver();
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
