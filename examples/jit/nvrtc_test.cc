#include "stowage/examples/jit/nvrtc.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/examples/jit/kernel.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::jit {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(NvrtcTest, CompilesAKernelWithEveryOperation) {
  const std::string source =
      CudaSource({Op::kScalar, Op::kLoad, Op::kSubtract, Op::kTanh, Op::kLoad,
                  Op::kScalar, Op::kAdd, Op::kMultiply});
  EXPECT_THAT(
      source,
      HasSubstr(
          "fused(float* out, Loops extent, const float* in1, Loops strides1, "
          "const float* in2, Loops strides2, float scalar0, float scalar3)"));
  EXPECT_THAT(source, HasSubstr("sum += (tanhf((scalar0 - in1[at(strides1)])) "
                                "* (in2[at(strides2)] + scalar3));"));
  ASSERT_OK_AND_ASSIGN(const std::string cubin, CompileToCubin(source, 90));
  EXPECT_THAT(cubin, StartsWith("\177ELF"));
}

TEST(NvrtcTest, AFailureCarriesTheLog) {
  EXPECT_THAT(
      CompileToCubin("__device__ int x = nonsense;", 90).status().ToString(),
      HasSubstr("nonsense"));
}

}  // namespace
}  // namespace stowage::jit
