#ifndef STOWAGE_INTEGRATIONS_CCCL_THRUST_ALLOCATOR_H_
#define STOWAGE_INTEGRATIONS_CCCL_THRUST_ALLOCATOR_H_

#include "stowage/integrations/cccl/memory_resource.h"
// After it, because of the macro that it defines.
#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>

#include <cstddef>
#include <limits>
#include <new>
#include <optional>
#include <type_traits>

namespace stowage {

// A MemoryResource as an allocator for Thrust's containers and policies.
template <typename T>
class ThrustAllocator {
 public:
  // NOLINTBEGIN(readability-identifier-naming): Thrust sets these names.
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = std::size_t;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  // For thrust::device_vector, which works on the default stream whatever its
  // allocator. It waits for the device as Thrust's own allocator does.
  ThrustAllocator() = default;
  explicit ThrustAllocator(MemoryResource resource) : resource_(resource) {}

  // For thrust::cuda::par(allocator).on(stream): in that stream's order.
  explicit ThrustAllocator(cudaStream_t stream, MemoryResource resource = {})
      : resource_(resource), stream_(stream) {}

  template <typename U>
  // NOLINTNEXTLINE(google-explicit-constructor): allocators convert.
  ThrustAllocator(const ThrustAllocator<U>& other)
      : resource_(other.resource_), stream_(other.stream_) {}

  pointer allocate(size_type count) const {
    if (count > max_size()) throw std::bad_array_new_length();
    const size_type bytes = count * sizeof(T);
    return pointer(static_cast<T*>(
        stream_ ? resource_.allocate(*stream_, bytes, alignof(T))
                : resource_.allocate_sync(bytes, alignof(T))));
  }

  void deallocate(pointer first, size_type count) const noexcept {
    if (stream_) {
      resource_.deallocate(*stream_, first.get(), count * sizeof(T));
    } else {
      resource_.deallocate_sync(first.get(), count * sizeof(T));
    }
  }

  size_type max_size() const noexcept {
    return std::numeric_limits<size_type>::max() / sizeof(T);
  }
  // NOLINTEND(readability-identifier-naming)

  friend bool operator==(const ThrustAllocator& a, const ThrustAllocator& b) {
    return a.resource_ == b.resource_ && a.stream_ == b.stream_;
  }
  friend bool operator!=(const ThrustAllocator& a, const ThrustAllocator& b) {
    return !(a == b);
  }

 private:
  template <typename U>
  friend class ThrustAllocator;

  MemoryResource resource_;
  std::optional<cudaStream_t> stream_;
};

}  // namespace stowage

#endif  // STOWAGE_INTEGRATIONS_CCCL_THRUST_ALLOCATOR_H_
