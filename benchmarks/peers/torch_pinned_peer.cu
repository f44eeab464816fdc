// PyTorch's pinned-memory cache, for transfer_benchmark.cc.

#include <ATen/core/CachingHostAllocator.h>

#include <cstddef>

// Allocates and frees `count` times. A buffer that is `used` is recorded on the
// default stream, as every non-blocking copy does.
extern "C" void stowage_benchmark_torch_pinned(size_t size, size_t count,
                                               bool used) {
  at::HostAllocator* const cache = at::getHostAllocator(at::kCUDA);
  const c10::Stream stream(c10::Stream::DEFAULT, c10::Device(at::kCUDA, 0));
  for (size_t i = 0; i < count; ++i) {
    const at::DataPtr data = cache->allocate(size);
    if (used) cache->record_event(data.get(), data.get_context(), stream);
  }
}
