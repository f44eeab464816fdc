#include "stowage/examples/jit/tensor.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace stowage::jit {
namespace {

using Kind = Node::Kind;

// Leaves room in a kernel's 32-bit indices, and in a sum of two node sizes.
constexpr int kLargestCount = 1 << 29;

absl::Status Mismatch(std::string_view operation, const Tensor& a,
                      const Tensor& b) {
  return absl::InvalidArgumentError(
      absl::StrFormat("no %s of shapes %dx%d and %dx%d", operation, a.rows(),
                      a.cols(), b.rows(), b.cols()));
}

Tensor Elementwise(Op op, const Tensor& a, const Tensor& b) {
  const auto match = [](int x, int y) { return x == y || x == 1 || y == 1; };
  return Tensor({.kind = Kind::kElementwise,
                 .rows = std::max(a.rows(), b.rows()),
                 .cols = std::max(a.cols(), b.cols()),
                 .operands = {a, b},
                 .error = match(a.rows(), b.rows()) && match(a.cols(), b.cols())
                              ? absl::OkStatus()
                              : Mismatch("element-wise operation", a, b),
                 .op = op});
}

}  // namespace

Tensor::Tensor(float scalar)
    : Tensor({.kind = Kind::kScalar, .scalar = scalar}) {}

Tensor::Tensor(Node node) {
  absl::Status first_error;
  for (const Tensor& operand : node.operands) {
    first_error.Update(operand.node().error);
    node.size = std::min(node.size + operand.node().size, kLargestCount);
  }
  if (!first_error.ok()) node.error = first_error;
  if (node.rows < 1 || node.cols < 1 ||
      int64_t{node.rows} * node.cols > kLargestCount) {
    node.error.Update(absl::InvalidArgumentError(absl::StrFormat(
        "shape %dx%d is empty or too large", node.rows, node.cols)));
  }
  node_ = std::make_shared<Node>(std::move(node));
}

int Tensor::rows() const { return node_->rows; }
int Tensor::cols() const { return node_->cols; }

Tensor operator+(const Tensor& a, const Tensor& b) {
  return Elementwise(Op::kAdd, a, b);
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return Elementwise(Op::kSubtract, a, b);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return Elementwise(Op::kMultiply, a, b);
}

Tensor Tanh(const Tensor& a) {
  return Tensor({.kind = Kind::kElementwise,
                 .rows = a.rows(),
                 .cols = a.cols(),
                 .operands = {a},
                 .op = Op::kTanh});
}

Tensor Transpose(const Tensor& a) {
  return Tensor({.kind = Kind::kTranspose,
                 .rows = a.cols(),
                 .cols = a.rows(),
                 .operands = {a}});
}

Tensor MatMul(const Tensor& a, const Tensor& b) {
  return Tensor({.kind = Kind::kMatMul,
                 .rows = a.rows(),
                 .cols = b.cols(),
                 .operands = {a, b},
                 .error = a.cols() == b.rows()
                              ? absl::OkStatus()
                              : Mismatch("matrix product", a, b)});
}

Tensor SumRows(const Tensor& a) {
  return Tensor({.kind = Kind::kSumRows, .cols = a.cols(), .operands = {a}});
}

// The handle checks the range, when the view is evaluated.
Tensor Rows(const Tensor& a, int first, int count) {
  return Tensor({.kind = Kind::kRows,
                 .rows = count,
                 .cols = a.cols(),
                 .operands = {a},
                 .first_row = first});
}

}  // namespace stowage::jit
