// PyTorch's caching allocator, as "torch" and "torch_expandable". PyTorch reads
// its settings from the environment as it loads, so compare.py sets them there.

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <cstdio>
#include <string_view>

#include "peer.h"

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

template <bool kExpandable>
bool Open(int device, size_t /*capacity*/) {
  try {
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(device));
    caching::init(c10::cuda::device_count());
    if (caching::CUDAAllocatorConfig::expandable_segments() == kExpandable) {
      return true;
    }
    std::fputs("PYTORCH_CUDA_ALLOC_CONF does not match this peer\n", stderr);
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  }
  return false;
}

void Close() { caching::emptyCache(); }

void* Allocate(size_t size, int /*device*/, CUstream stream) {
  try {
    return caching::raw_alloc_with_stream(size, stream);
  } catch (const c10::OutOfMemoryError&) {
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  }
  return nullptr;
}

void Free(void* pointer, size_t /*size*/, int /*device*/, CUstream /*stream*/) {
  caching::raw_delete(pointer);
}

template <bool kExpandable>
constexpr stowage::bench::Peer kPeer = {
    Open<kExpandable>,      Close,         Allocate, Free,
    /*preallocates=*/false, /*trim=*/Close};

}  // namespace

const stowage::bench::Peer* stowage_benchmark_peer(const char* name) {
  const std::string_view wanted = name;
  if (wanted == "torch") return &kPeer<false>;
  if (wanted == "torch_expandable") return &kPeer<true>;
  return nullptr;
}
