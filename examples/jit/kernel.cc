#include "stowage/examples/jit/kernel.h"

#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "absl/types/span.h"

namespace stowage::jit {
namespace {

constexpr std::string_view kSourceTemplate = R"(
struct Loops { int row, col, k; };

extern "C" __global__ void $0(float* out, Loops extent$1) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= extent.row * extent.col) return;
  const int row = index / extent.col, col = index % extent.col;
  float sum = 0;
  for (int k = 0; k < extent.k; ++k) {
    const auto at = [&](Loops s) { return row * s.row + col * s.col + k * s.k; };
    sum += $2;
  }
  out[index] = sum;
}
)";

template <typename T>
T Pop(std::vector<T>& stack) {
  T top = std::move(stack.back());
  stack.pop_back();
  return top;
}

// The expression's value at one point. `stack` is scratch space.
float Evaluate(const Expression& expression, Loops at, const HostInput* input,
               const float* scalar, float* stack) {
  int top = -1;
  for (const Op op : expression) {
    switch (op) {
      case Op::kLoad: {
        const auto [data, step] = *input++;
        stack[++top] =
            data[at.row * step.row + at.col * step.col + at.k * step.k];
        break;
      }
      case Op::kScalar:
        stack[++top] = *scalar++;
        break;
      case Op::kAdd:
        --top;
        stack[top] += stack[top + 1];
        break;
      case Op::kSubtract:
        --top;
        stack[top] -= stack[top + 1];
        break;
      case Op::kMultiply:
        --top;
        stack[top] *= stack[top + 1];
        break;
      case Op::kTanh:
        stack[top] = std::tanh(stack[top]);
        break;
    }
  }
  return stack[top];
}

}  // namespace

std::string CudaSource(const Expression& expression) {
  std::string input_parameters;
  std::string scalar_parameters;
  std::vector<std::string> stack;
  const auto combine = [&stack](std::string_view symbol) {
    const std::string right = Pop(stack);
    stack.back() = absl::StrCat("(", stack.back(), symbol, right, ")");
  };
  int id = 0;
  for (const Op op : expression) {
    switch (op) {
      case Op::kLoad:
        absl::SubstituteAndAppend(&input_parameters,
                                  ", const float* in$0, Loops strides$0", id);
        stack.push_back(absl::Substitute("in$0[at(strides$0)]", id++));
        break;
      case Op::kScalar:
        absl::StrAppend(&scalar_parameters, ", float scalar", id);
        stack.push_back(absl::StrCat("scalar", id++));
        break;
      case Op::kAdd:
        combine(" + ");
        break;
      case Op::kSubtract:
        combine(" - ");
        break;
      case Op::kMultiply:
        combine(" * ");
        break;
      case Op::kTanh:
        stack.back() = absl::StrCat("tanhf(", stack.back(), ")");
        break;
    }
  }
  return absl::Substitute(kSourceTemplate, kKernelName,
                          input_parameters + scalar_parameters, stack.back());
}

void Interpret(const Expression& expression, float* out, Loops extent,
               absl::Span<const HostInput> inputs,
               absl::Span<const float> scalars) {
  std::vector<float> stack(expression.size());
  Loops at;
  for (at.row = 0; at.row < extent.row; ++at.row) {
    for (at.col = 0; at.col < extent.col; ++at.col) {
      float sum = 0;
      for (at.k = 0; at.k < extent.k; ++at.k) {
        sum += Evaluate(expression, at, inputs.data(), scalars.data(),
                        stack.data());
      }
      *out++ = sum;
    }
  }
}

}  // namespace stowage::jit
