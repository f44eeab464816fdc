#include "stowage/tests/streams/stream_scenario.h"

#include <string>

#include "stowage/tests/scenarios/leaks.h"

namespace stowage::test {
namespace {

using ::testing::Combine;
using ::testing::Values;
using Backing = CudaDevice::Backing;

template <typename... Interfaces>
auto OnBothBackings(Interfaces... interfaces) {
  return Combine(Values(Backing::kVirtualMemory, Backing::kDriverPool),
                 Values(interfaces...));
}

std::string Name(
    const ::testing::TestParamInfo<StreamScenario::ParamType>& instance) {
  const auto [backing, interface] = instance.param;
  return std::string(interface == Interface::kHandles ? "Handles"
                                                      : "Pointers") +
         (backing == Backing::kVirtualMemory ? "OnPool" : "OnFallback");
}

}  // namespace

void StreamScenario::SetUp() {
  CudaTest::SetUp();
  if (IsSkipped()) return;
  usage_before_ = CurrentUsage();
  ASSERT_OK_AND_ASSIGN(device_, CudaDevice::Create(0, backing()));
}

void StreamScenario::TearDown() {
  if (!TestDriverStatus().ok()) return;
  device_.reset();
  CudaTest::TearDown();
  ExpectNoLeakSince(usage_before_);
}

uint64_t StreamScenario::HeldAfterTrim() {
  EXPECT_OK(pool().Trim());
  return pool().statistics().held_bytes;
}

void StreamScenario::ExpectAllMemoryToReturn() {
  Await([&] { return HeldAfterTrim() == 0; });
  const Statistics statistics = pool().statistics();
  EXPECT_EQ(statistics.held_bytes, 0) << statistics;
  EXPECT_EQ(statistics.live_bytes + statistics.pending_bytes, 0) << statistics;
}

INSTANTIATE_TEST_SUITE_P(, EitherInterface,
                         OnBothBackings(Interface::kHandles,
                                        Interface::kPointers),
                         Name);
INSTANTIATE_TEST_SUITE_P(, Handles, OnBothBackings(Interface::kHandles), Name);
INSTANTIATE_TEST_SUITE_P(, Pointers, OnBothBackings(Interface::kPointers),
                         Name);

}  // namespace stowage::test
