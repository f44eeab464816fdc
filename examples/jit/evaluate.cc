#include "stowage/examples/jit/evaluate.h"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include "stowage/runtime/error.h"

namespace stowage::jit {
namespace {

using Kind = Node::Kind;

// The kernel loop that runs along one of a tensor's dimensions.
using Loop = int32_t Loops::*;

// Bounds a kernel's parameters, and the cost of recomputing shared operands.
constexpr int kLargestFusion = 32;

uint64_t Bytes(int rows, int cols) { return sizeof(float) * rows * cols; }

// A stored node with a new buffer of the shape of `like`.
absl::StatusOr<Node> Allocate(ComputeStorage& storage, const Node& like) {
  STOWAGE_RETURN_IF_ERROR(like.error);
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle,
                           storage.Alloc(Bytes(like.rows, like.cols)));
  // Kernels that use the buffer may still be queued when this runs. The storage
  // reuses the memory only behind them.
  const auto dealloc = [&storage, id = handle.id](const void*) {
    if (const absl::Status status = storage.Dealloc(id); !status.ok()) {
      std::cerr << "cannot free a tensor: " << status << "\n";
    }
  };
  return Node{.kind = Kind::kStored,
              .rows = like.rows,
              .cols = like.cols,
              .handle = handle,
              .owner = {nullptr, dealloc}};
}

absl::StatusOr<Node> ViewRows(Backend& backend, const Node& rows) {
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, rows.operands[0]));
  Node view = rows.operands[0].node();
  view.rows = rows.rows;
  STOWAGE_ASSIGN_OR_RETURN(view.handle,
                           view.handle.Slice(Bytes(rows.first_row, rows.cols),
                                             Bytes(rows.rows, rows.cols)));
  return view;
}

absl::Status AppendOperand(Backend& backend, const Tensor& tensor, Loop row,
                           Loop col, KernelCall& call);

// Appends to `call` the expression for one element of `node`, or for one term
// of that element's sum.
absl::Status Append(Backend& backend, const Node& node, Loop row, Loop col,
                    KernelCall& call) {
  const auto append_operand = [&](int index, Loop its_row, Loop its_col) {
    return AppendOperand(backend, node.operands[index], its_row, its_col, call);
  };
  switch (node.kind) {
    case Kind::kStored: {
      Loops strides;  // Zero along a dimension that is repeated.
      if (node.rows > 1) strides.*row = node.cols;
      if (node.cols > 1) strides.*col = 1;
      call.inputs.push_back({node.handle, strides});
      call.expression.push_back(Op::kLoad);
      break;
    }
    case Kind::kScalar:
      call.scalars.push_back(node.scalar);
      call.expression.push_back(Op::kScalar);
      break;
    case Kind::kElementwise:
      for (const Tensor& operand : node.operands) {
        STOWAGE_RETURN_IF_ERROR(
            AppendOperand(backend, operand, row, col, call));
      }
      call.expression.push_back(node.op);
      break;
    case Kind::kTranspose:
      return append_operand(0, col, row);
    case Kind::kSumRows:
      call.extent.k = node.operands[0].rows();
      return append_operand(0, &Loops::k, col);
    case Kind::kMatMul:
      call.extent.k = node.operands[0].cols();
      STOWAGE_RETURN_IF_ERROR(append_operand(0, row, &Loops::k));
      STOWAGE_RETURN_IF_ERROR(append_operand(1, &Loops::k, col));
      call.expression.push_back(Op::kMultiply);
      break;
    case Kind::kRows: {
      STOWAGE_ASSIGN_OR_RETURN(const Node view, ViewRows(backend, node));
      return Append(backend, view, row, col, call);
    }
  }
  return absl::OkStatus();
}

// As Append, but first evaluates an operand that cannot be fused.
absl::Status AppendOperand(Backend& backend, const Tensor& tensor, Loop row,
                           Loop col, KernelCall& call) {
  const Node& node = tensor.node();
  if (node.kind == Kind::kMatMul || node.kind == Kind::kSumRows ||
      node.size > kLargestFusion) {
    STOWAGE_RETURN_IF_ERROR(Evaluate(backend, tensor));
  }
  return Append(backend, node, row, col, call);
}

// The kernel that computes `node`, with no output yet.
absl::StatusOr<KernelCall> Fuse(Backend& backend, const Node& node) {
  STOWAGE_RETURN_IF_ERROR(node.error);
  KernelCall call = {.extent = {node.rows, node.cols, 1}};
  STOWAGE_RETURN_IF_ERROR(
      Append(backend, node, &Loops::row, &Loops::col, call));
  return call;
}

// Whether a thread might read an element of the output that another writes.
bool Races(const KernelCall& call) {
  return std::ranges::any_of(call.inputs, [&](const KernelCall::Input& input) {
    const bool own_element = input.handle == call.out && input.strides.k == 0 &&
                             (call.extent.col == 1 || input.strides.col == 1);
    return input.handle.id == call.out.id && !own_element;
  });
}

}  // namespace

absl::StatusOr<Tensor> Upload(Backend& backend, absl::Span<const float> values,
                              int cols) {
  const int rows = cols > 0 ? values.size() / cols : 0;
  if (Bytes(rows, cols) != values.size() * sizeof(float)) {
    return absl::InvalidArgumentError("the values do not make whole rows");
  }
  const Tensor shape({.kind = Kind::kStored, .rows = rows, .cols = cols});
  STOWAGE_ASSIGN_OR_RETURN(Node stored,
                           Allocate(backend.storage(), shape.node()));
  STOWAGE_RETURN_IF_ERROR(backend.Write(stored.handle, values.data()));
  return Tensor(std::move(stored));
}

absl::StatusOr<std::vector<float>> Download(Backend& backend,
                                            const Tensor& tensor) {
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, tensor));
  std::vector<float> values(tensor.rows() * tensor.cols());
  STOWAGE_RETURN_IF_ERROR(backend.Read(tensor.node().handle, values.data()));
  return values;
}

// Replacing the node drops its operands, which frees those that nothing else
// needs.
absl::Status Evaluate(Backend& backend, const Tensor& tensor) {
  Node& node = tensor.node();
  STOWAGE_RETURN_IF_ERROR(node.error);
  if (node.kind == Kind::kRows) {
    STOWAGE_ASSIGN_OR_RETURN(node, ViewRows(backend, node));
  } else if (node.kind != Kind::kStored) {
    STOWAGE_ASSIGN_OR_RETURN(KernelCall call, Fuse(backend, node));
    STOWAGE_ASSIGN_OR_RETURN(Node stored, Allocate(backend.storage(), node));
    call.out = stored.handle;
    STOWAGE_RETURN_IF_ERROR(backend.Run(call));
    node = std::move(stored);
  }
  return absl::OkStatus();
}

absl::Status Assign(Backend& backend, const Tensor& target,
                    const Tensor& value) {
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, target));
  STOWAGE_ASSIGN_OR_RETURN(KernelCall call, Fuse(backend, value.node()));
  if (target.rows() != value.rows() || target.cols() != value.cols()) {
    return absl::InvalidArgumentError("an assignment needs equal shapes");
  }
  call.out = target.node().handle;
  if (!Races(call)) return backend.Run(call);

  const Tensor copy = value * 1;
  STOWAGE_RETURN_IF_ERROR(Evaluate(backend, copy));
  return Assign(backend, target, copy);
}

}  // namespace stowage::jit
