// The fake driver cannot run compiled code. On it these tests still show that
// every call is legal, in a capture too, and that every output is mapped.

#include <cstdint>
#include <vector>

#include "stowage/examples/jit/cuda_backend.h"
#include "stowage/examples/problem.h"
#include "stowage/examples/train.h"
#include "stowage/tests/fake_driver/kernel.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::demo {
namespace {

using test::DriverCall;
using Backing = CudaDevice::Backing;

class CudaTrainTest : public test::CudaTest,
                      public ::testing::WithParamInterface<Backing> {
 protected:
  CudaTrainTest() {
    fake::DefineKernel(jit::kKernelName, 1,
                       [](const fake::KernelScope& scope,
                          const fake::KernelArguments& arguments) {
                         scope.Write(arguments[0], sizeof(float),
                                     fake::Bytes::Repeating(0));
                         return true;
                       });
  }

  const Problem problem_ = MakeProblem();
  const std::vector<Batch> batches_ =
      MakeBatches(40, /*replay_every_fourth=*/true);
};

TEST_P(CudaTrainTest, MatchesTheReference) {
  if (!test::OnRealGpu()) GTEST_SKIP() << "needs a GPU";
  ASSERT_OK_AND_ASSIGN(const auto backend, jit::CreateCudaBackend(GetParam()));
  ASSERT_OK_AND_ASSIGN(const Training training,
                       Train(*backend, problem_, batches_));
  EXPECT_LE(
      LargestDifference(training.weights, TrainReference(problem_, batches_)),
      kTolerance);
}

TEST_P(CudaTrainTest, CompilesEachKernelOnceReplaysAndFreesEverything) {
  ASSERT_OK_AND_ASSIGN(const auto backend, jit::CreateCudaBackend(GetParam()));
  const int64_t loads = CallCount(DriverCall::kModuleLoadData);
  const int64_t replays = CallCount(DriverCall::kGraphLaunch);
  ASSERT_OK(Train(*backend, problem_, batches_));
  // The product, four fused expressions, and the load that sums and copies
  // share.
  EXPECT_EQ(CallCount(DriverCall::kModuleLoadData) - loads, 6);
  EXPECT_EQ(CallCount(DriverCall::kGraphLaunch) - replays, 10);
  EXPECT_EQ(backend->pool().statistics().live_bytes, 0U);
}

INSTANTIATE_TEST_SUITE_P(Backings, CudaTrainTest,
                         ::testing::Values(Backing::kVirtualMemory,
                                           Backing::kDriverPool),
                         [](const auto& info) {
                           return info.param == Backing::kDriverPool
                                      ? "DriverPool"
                                      : "VirtualMemory";
                         });

}  // namespace
}  // namespace stowage::demo
