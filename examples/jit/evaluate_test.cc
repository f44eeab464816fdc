#include "stowage/examples/jit/evaluate.h"

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/examples/jit/host_backend.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::jit {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;

class EvaluateTest : public ::testing::Test {
 protected:
  Tensor Matrix(const std::vector<float>& values, int cols) {
    return Upload(*backend_, values, cols).value();
  }
  std::vector<float> Values(const Tensor& tensor) {
    return Download(*backend_, tensor).value();
  }
  std::string ErrorOf(const Tensor& tensor) {
    return Evaluate(*backend_, tensor).ToString();
  }
  Statistics memory() { return backend_->pool().statistics(); }

  const std::unique_ptr<Backend> backend_ = CreateHostBackend().value();
  const Tensor a_ = Matrix({1, 2, 3, 4, 5, 6}, 3);
};

TEST_F(EvaluateTest, BroadcastsRowsColumnsAndScalars) {
  EXPECT_THAT(Values(a_ * Matrix({1, 10, 100}, 3) + Matrix({1, 2}, 1) - 1),
              ElementsAre(1, 20, 300, 5, 51, 601));
}

TEST_F(EvaluateTest, MultipliesTransposesAndSums) {
  EXPECT_THAT(Values(MatMul(a_, Transpose(a_ + 1))),
              ElementsAre(20, 38, 47, 92));
  EXPECT_THAT(Values(SumRows(a_ * a_)), ElementsAre(17, 29, 45));
  EXPECT_THAT(Values(Tanh(SumRows(Transpose(SumRows(a_))) - 20)),
              ElementsAre(FloatEq(std::tanh(1.0F))));
}

TEST_F(EvaluateTest, AnElementwiseChainIsLazyAndTakesOneBuffer) {
  const uint64_t before = memory().allocations;
  const Tensor chain = (a_ + 1) * (a_ - 1) + a_;
  EXPECT_EQ(memory().allocations, before);
  EXPECT_THAT(Values(chain), ElementsAre(1, 5, 11, 19, 29, 41));
  EXPECT_EQ(memory().allocations, before + 1);
}

TEST_F(EvaluateTest, SharedOperandsDoNotExplodeAKernel) {
  Tensor sum = Matrix({1}, 1);
  for (int i = 0; i < 100; ++i) sum = sum + sum;
  EXPECT_THAT(Values(sum), ElementsAre(std::ldexp(1.0F, 100)));
}

TEST_F(EvaluateTest, AViewSharesItsBufferAndKeepsItAlive) {
  const uint64_t live_before = memory().live_bytes;
  {
    const Tensor view = Rows(Rows(Matrix({1, 2, 3, 4}, 1), 1, 3), 1, 2);
    const uint64_t allocations = memory().allocations;
    EXPECT_THAT(Values(view), ElementsAre(3, 4));
    EXPECT_EQ(view.node().handle.offset, 2 * sizeof(float));
    EXPECT_EQ(memory().allocations, allocations);
  }
  EXPECT_EQ(memory().live_bytes, live_before);
}

TEST_F(EvaluateTest, AssignsInPlaceThroughAView) {
  const uint64_t allocations = memory().allocations;
  ASSERT_OK(Assign(*backend_, Rows(a_, 1, 1), Rows(a_, 1, 1) * 10));
  EXPECT_THAT(Values(a_), ElementsAre(1, 2, 3, 40, 50, 60));
  EXPECT_EQ(memory().allocations, allocations);
}

TEST_F(EvaluateTest, AnAssignmentMayReadAnyElementOfItsTarget) {
  const Tensor square = Matrix({1, 2, 3, 4}, 2);
  ASSERT_OK(Assign(*backend_, square, Transpose(square)));
  EXPECT_THAT(Values(square), ElementsAre(1, 3, 2, 4));
  ASSERT_OK(Assign(*backend_, square, MatMul(square, square)));
  EXPECT_THAT(Values(square), ElementsAre(7, 15, 10, 22));
  const Tensor column = Matrix({1, 2, 3}, 1);
  ASSERT_OK(Assign(*backend_, Rows(column, 1, 2), Rows(column, 0, 2)));
  EXPECT_THAT(Values(column), ElementsAre(1, 1, 2));
}

TEST_F(EvaluateTest, ReportsTheFirstMistake) {
  EXPECT_THAT(ErrorOf(Tanh(a_ + Transpose(a_)) + a_),
              HasSubstr("shapes 2x3 and 3x2"));
  EXPECT_THAT(ErrorOf(MatMul(a_, a_)), HasSubstr("no matrix product"));
  EXPECT_THAT(ErrorOf(Rows(a_, 0, 0)), HasSubstr("0x3 is empty"));
  EXPECT_THAT(Evaluate(*backend_, Rows(a_, 1, 2)),
              test::FailsWith(ErrorKind::kOutOfRange));
  EXPECT_THAT(Evaluate(*backend_, Rows(a_, -1, 1)),
              test::FailsWith(ErrorKind::kOverflow));
  EXPECT_THAT(Assign(*backend_, a_, Transpose(a_)).ToString(),
              HasSubstr("equal shapes"));
  EXPECT_THAT(Upload(*backend_, {1, 2, 3}, 2).status().ToString(),
              HasSubstr("whole rows"));
}

}  // namespace
}  // namespace stowage::jit
