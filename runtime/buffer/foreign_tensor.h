#ifndef STOWAGE_RUNTIME_BUFFER_FOREIGN_TENSOR_H_
#define STOWAGE_RUNTIME_BUFFER_FOREIGN_TENSOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "stowage/runtime/buffer/buffer.h"

namespace stowage {

// A view of another library's tensor, taken over through DLPack. The tensor's
// deleter runs when the last copy of this and of buffer() is gone.
class ForeignTensor {
 public:
  // Takes a tensor in system, pinned or CUDA device memory. After a failure the
  // tensor is still the caller's.
  static absl::StatusOr<ForeignTensor> Adopt(DLManagedTensorVersioned* tensor);
  // The same for producers from before DLPack 1.0.
  static absl::StatusOr<ForeignTensor> Adopt(DLManagedTensor* tensor);

  // From the lowest byte of any element to the highest: what can be copied or
  // registered. It is read-only if the producer says so.
  const Buffer& buffer() const { return buffer_; }
  // The address of the element whose indices are all 0.
  uint64_t pointer() const { return pointer_; }
  DLDataType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  // In elements.
  const std::vector<int64_t>& strides() const { return strides_; }
  // Whether the elements fill buffer() in row-major order.
  bool contiguous() const { return contiguous_; }

 private:
  ForeignTensor() = default;

  template <typename Managed>
  static absl::StatusOr<ForeignTensor> View(Managed* managed, uint64_t flags);

  Buffer buffer_;
  uint64_t pointer_ = 0;
  DLDataType type_{};
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  bool contiguous_ = true;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_FOREIGN_TENSOR_H_
