// Lazy float matrices. Operators only build a graph; evaluate.h runs it.

#ifndef STOWAGE_EXAMPLES_JIT_TENSOR_H_
#define STOWAGE_EXAMPLES_JIT_TENSOR_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "stowage/examples/jit/kernel.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage::jit {

struct Node;

// Copies share one value. A mistake, such as shapes that do not match, is
// passed on to every result and reported when one is evaluated.
class Tensor {
 public:
  Tensor(float scalar);  // Implicit, for expressions such as 1 - x.
  explicit Tensor(Node node);

  int rows() const;
  int cols() const;
  Node& node() const { return *node_; }

 private:
  std::shared_ptr<Node> node_;
};

// Element-wise. A dimension of length 1 is repeated to match the other's.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor Tanh(const Tensor& a);

Tensor Transpose(const Tensor& a);
Tensor MatMul(const Tensor& a, const Tensor& b);

// The rows added together into one.
Tensor SumRows(const Tensor& a);

// A view of `count` rows from `first` on. It shares the memory of `a`.
Tensor Rows(const Tensor& a, int first, int count);

struct Node {
  enum class Kind {
    kScalar,
    kElementwise,
    kTranspose,
    kMatMul,
    kSumRows,
    kRows,
    kStored,  // What every other kind becomes once it is evaluated.
  };

  Kind kind;
  int rows = 1;
  int cols = 1;
  std::vector<Tensor> operands;
  absl::Status error;
  // Nodes below and including this one, counted once for each path; saturates.
  int size = 1;

  float scalar = 0;      // kScalar
  Op op = Op::kAdd;      // kElementwise
  int first_row = 0;     // kRows
  StorageHandle handle;  // kStored: the elements, row by row.
  std::shared_ptr<const void>
      owner;  // kStored: the last copy frees the buffer.
};

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_TENSOR_H_
