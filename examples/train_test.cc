#include "stowage/examples/train.h"

#include <cmath>
#include <memory>
#include <vector>

#include "gtest/gtest.h"
#include "stowage/examples/jit/host_backend.h"
#include "stowage/examples/problem.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::demo {
namespace {

TEST(TrainTest, LearnsMatchesTheReferenceAndFreesEverything) {
  const Problem problem = MakeProblem();
  const std::vector<Batch> batches =
      MakeBatches(40, /*replay_every_fourth=*/true);
  ASSERT_OK_AND_ASSIGN(const auto backend, jit::CreateHostBackend());
  ASSERT_OK_AND_ASSIGN(const Training training,
                       Train(*backend, problem, batches));
  EXPECT_LE(
      LargestDifference(training.weights, TrainReference(problem, batches)),
      kTolerance);
  EXPECT_LT(MeanSquaredError(problem, training.weights),
            MeanSquaredError(problem, problem.initial) / 2);
  EXPECT_EQ(backend->pool().statistics().live_bytes, 0U);
}

TEST(TrainTest, TheCheckNoticesOneWrongSampleOrANan) {
  const Problem problem = MakeProblem();
  std::vector<Batch> batches = MakeBatches(40, /*replay_every_fourth=*/true);
  const Weights right = TrainReference(problem, batches);
  ++batches[20].first;
  EXPECT_GT(LargestDifference(right, TrainReference(problem, batches)),
            kTolerance);

  Weights wrong = right;
  wrong.b1[3] = NAN;
  EXPECT_GT(LargestDifference(right, wrong), kTolerance);
}

}  // namespace
}  // namespace stowage::demo
