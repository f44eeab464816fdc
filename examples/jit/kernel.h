// The one form that every kernel of the example runtime takes:
//
//   out[row, col] = sum over k < depth of expression(row, col, k)
//
// An element-wise kernel has a depth of 1. A matrix product or a reduction has
// more. Transposes and broadcasts are only strides.

#ifndef STOWAGE_EXAMPLES_JIT_KERNEL_H_
#define STOWAGE_EXAMPLES_JIT_KERNEL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"

namespace stowage::jit {

// kLoad reads the launch's next input, and kScalar its next scalar.
enum class Op { kLoad, kScalar, kAdd, kSubtract, kMultiply, kTanh };

// In postfix order. It holds no shape or value, so one compiled kernel serves
// every batch size.
using Expression = std::vector<Op>;

// A number for each of a kernel's three loops: their lengths, or how many
// elements an input advances with each.
struct Loops {
  int32_t row = 0;
  int32_t col = 0;
  int32_t k = 0;
};

struct HostInput {
  const float* data;
  Loops strides;
};

inline constexpr char kKernelName[] = "fused";

// CUDA source for one thread per output element. The parameters are `float*
// out` and `Loops extent`, then `const float*` and `Loops` for each input, then
// a `float` for each scalar.
std::string CudaSource(const Expression& expression);

// Does on the CPU what that source does on the GPU.
void Interpret(const Expression& expression, float* out, Loops extent,
               absl::Span<const HostInput> inputs,
               absl::Span<const float> scalars);

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_KERNEL_H_
