#ifndef STOWAGE_CUDA_BACKEND_KERNEL_ARGUMENT_H_
#define STOWAGE_CUDA_BACKEND_KERNEL_ARGUMENT_H_

#include <array>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <variant>

#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage {

// One parameter of a kernel. A buffer arrives there as a pointer; a scalar must
// have exactly the parameter's type.
class KernelArgument {
 public:
  struct alignas(8) Scalar {
    std::array<std::byte, 8> bytes;
  };
  // The caller's own bytes.
  struct External {
    const void* data;
  };
  using Value = std::variant<StorageHandle, Binding, Scalar, External>;

  // NOLINTBEGIN(google-explicit-constructor): lists mix all of these.
  KernelArgument(const StorageHandle& handle) : value_(handle) {}
  KernelArgument(const Binding& binding) : value_(binding) {}
  KernelArgument(const StorageResource& resource) : value_(resource.binding) {}

  template <typename T>
    requires(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(Scalar))
  KernelArgument(T scalar) : value_(Scalar{}) {
    std::memcpy(&std::get<Scalar>(value_), &scalar, sizeof(T));
  }
  // NOLINTEND(google-explicit-constructor)

  // A struct passed by value, of the size that the kernel declares. It is not
  // copied, so it must outlive the launch call, and buffers that it points to
  // are not checked.
  static KernelArgument Bytes(const void* data) {
    return KernelArgument(External{data});
  }

  const Value& value() const { return value_; }

 private:
  explicit KernelArgument(External external) : value_(external) {}

  Value value_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_KERNEL_ARGUMENT_H_
