// A device's pool as a CCCL memory resource, which RMM takes too. Header-only
// C++17: link with libstowage.so and the CUDA runtime.

#ifndef STOWAGE_INTEGRATIONS_CCCL_MEMORY_RESOURCE_H_
#define STOWAGE_INTEGRATIONS_CCCL_MEMORY_RESOURCE_H_

// CUDA 13.0 has memory resources only if this is defined when
// <cuda/memory_resource> is first included.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdio>
#include <cuda/memory_resource>
#include <new>
#include <stdexcept>
#include <string>

#include "stowage/integrations/c/stowage.h"

namespace stowage {

// Why an allocation failed. what() has the pool's figures.
class AllocationError : public std::bad_alloc {
 public:
  AllocationError(stowage_status kind, const std::string& message)
      : kind_(kind), message_(message) {}

  stowage_status kind() const noexcept { return kind_; }
  const char* what() const noexcept override { return message_.what(); }

 private:
  stowage_status kind_;
  // A string that copies without throwing.
  std::runtime_error message_;
};

// A value that names a device: copy it freely, and use it from any thread and
// with any device current. Two are equal if their devices are.
//
// Allocation throws AllocationError, also for an alignment over 256 bytes. Size
// 0 gives null. A deallocation that fails says so on standard error.
class MemoryResource {
 public:
  static constexpr std::size_t kAlignment = 256;

  // On the device that is current now.
  MemoryResource() {
    if (const cudaError_t error = cudaGetDevice(&device_)) {
      throw AllocationError(STOWAGE_UNAVAILABLE, cudaGetErrorString(error));
    }
  }
  explicit MemoryResource(int device) : device_(device) {}

  int device() const noexcept { return device_; }

  // NOLINTBEGIN(readability-identifier-naming): CCCL sets these names.

  // In stream order, with no wait. Work on the buffer in any third stream must
  // be ordered before its deallocation.
  [[nodiscard]] void* allocate(cuda::stream_ref stream, std::size_t bytes,
                               std::size_t alignment = kAlignment) const {
    CheckAlignment(alignment);
    return Checked(stowage_malloc(bytes, device_, Explicit(stream.get())),
                   bytes);
  }

  void deallocate(cuda::stream_ref stream, void* pointer, std::size_t bytes,
                  std::size_t /*alignment*/ = kAlignment) const noexcept {
    stowage_clear_error();
    stowage_free(pointer, bytes, device_, Explicit(stream.get()));
    if (stowage_last_error().kind != STOWAGE_OK) ReportFailedFree();
  }

  // As cudaMalloc and cudaFree: the memory is good on every stream at once, and
  // freeing it waits for the device. Unlike them, these leave captures intact.
  [[nodiscard]] void* allocate_sync(std::size_t bytes,
                                    std::size_t alignment = kAlignment) const {
    CheckAlignment(alignment);
    return Checked(stowage_malloc_sync(bytes, device_), bytes);
  }

  void deallocate_sync(void* pointer, std::size_t /*bytes*/,
                       std::size_t /*alignment*/ = kAlignment) const noexcept {
    if (stowage_free_sync(pointer, device_) != STOWAGE_OK) ReportFailedFree();
  }

  // The same four, as CUDA 13.0 spells them.
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     cuda::stream_ref stream) const {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                        cuda::stream_ref stream) const noexcept {
    deallocate(stream, pointer, bytes, alignment);
  }
  [[nodiscard]] void* allocate(std::size_t bytes,
                               std::size_t alignment = kAlignment) const {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes,
                  std::size_t alignment = kAlignment) const noexcept {
    deallocate_sync(pointer, bytes, alignment);
  }

  friend constexpr void get_property(const MemoryResource&,
                                     cuda::mr::device_accessible) noexcept {}

  // NOLINTEND(readability-identifier-naming)

  friend bool operator==(MemoryResource a, MemoryResource b) noexcept {
    return a.device_ == b.device_;
  }
  friend bool operator!=(MemoryResource a, MemoryResource b) noexcept {
    return !(a == b);
  }

 private:
  static void CheckAlignment(std::size_t alignment) {
    if (alignment != 0 && kAlignment % alignment == 0) return;
    throw AllocationError(STOWAGE_INVALID_ARGUMENT,
                          "alignment " + std::to_string(alignment) +
                              " is not a power of two up to 256");
  }

  static void* Checked(void* pointer, std::size_t bytes) {
    if (pointer != nullptr || bytes == 0) return pointer;
    const stowage_error error = stowage_last_error();
    throw AllocationError(error.kind, error.message);
  }

  static void ReportFailedFree() noexcept {
    const stowage_error error = stowage_last_error();
    // The driver has ended before a static object. Both APIs use this code.
    if (error.cuda_code == cudaErrorCudartUnloading) return;
    std::fprintf(stderr, "stowage: deallocate: %s\n", error.message);
  }

  // To libstowage.so, null is the legacy stream whatever the caller's flags.
  static cudaStream_t Explicit(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (stream == nullptr) return cudaStreamPerThread;
#endif
    return stream;
  }

  int device_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_INTEGRATIONS_CCCL_MEMORY_RESOURCE_H_
