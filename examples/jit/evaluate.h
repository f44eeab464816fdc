// Turns tensors into buffers and kernel launches.
//
// Element-wise operations and transposes are fused into the kernel that uses
// them. Matrix products and sums each get a kernel and a buffer, which is freed
// when the last tensor that needs it is gone.

#ifndef STOWAGE_EXAMPLES_JIT_EVALUATE_H_
#define STOWAGE_EXAMPLES_JIT_EVALUATE_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/examples/jit/backend.h"
#include "stowage/examples/jit/tensor.h"

namespace stowage::jit {

// `values` holds whole rows of `cols` elements.
absl::StatusOr<Tensor> Upload(Backend& backend, absl::Span<const float> values,
                              int cols);

absl::StatusOr<std::vector<float>> Download(Backend& backend,
                                            const Tensor& tensor);

// Computes the tensor into a buffer now, so that its users do not each compute
// it again.
absl::Status Evaluate(Backend& backend, const Tensor& tensor);

// Overwrites the memory of `target`, which a captured graph may refer to. A
// tensor that reads `target` and is not yet evaluated will see the new value.
absl::Status Assign(Backend& backend, const Tensor& target,
                    const Tensor& value);

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_EVALUATE_H_
