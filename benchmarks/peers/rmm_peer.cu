// RMM's resources at their fastest, with all memory taken up front: "rmm_pool",
// "rmm_arena", and "rmm_binning" (bins of 1 to 256 KiB over that pool).

#include <cuda_runtime_api.h>

#include <cstdio>
#include <exception>
#include <memory>
#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/binning_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>
#include <string_view>

#include "peer.h"

namespace {

using Upstream = rmm::mr::cuda_memory_resource;

struct Pool {
  explicit Pool(size_t capacity) : resource(&upstream, capacity, capacity) {}
  Upstream upstream;
  rmm::mr::pool_memory_resource<Upstream> resource;
};

struct Arena {
  explicit Arena(size_t capacity) : resource(&upstream, capacity) {}
  Upstream upstream;
  rmm::mr::arena_memory_resource<Upstream> resource;
};

struct Binning {
  explicit Binning(size_t capacity)
      : pool(capacity), resource(&pool.resource, 10, 18) {}
  Pool pool;
  rmm::mr::binning_memory_resource<decltype(Pool::resource)> resource;
};

template <typename Stack>
struct Calls {
  static bool Open(int device, size_t capacity) {
    try {
      RMM_CUDA_TRY(cudaSetDevice(device));
      stack = std::make_unique<Stack>(capacity);
      return true;
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      return false;
    }
  }

  static void Close() { stack.reset(); }

  static void* Allocate(size_t size, int /*device*/, CUstream stream) {
    try {
      return stack->resource.allocate(size, rmm::cuda_stream_view(stream));
    } catch (const std::bad_alloc&) {
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
    return nullptr;
  }

  static void Free(void* pointer, size_t size, int /*device*/,
                   CUstream stream) {
    stack->resource.deallocate(pointer, size, rmm::cuda_stream_view(stream));
  }

  static inline std::unique_ptr<Stack> stack;
  static constexpr stowage::bench::Peer kPeer = {Open,
                                                 Close,
                                                 Allocate,
                                                 Free,
                                                 /*preallocates=*/true,
                                                 /*trim=*/nullptr};
};

}  // namespace

const stowage::bench::Peer* stowage_benchmark_peer(const char* name) {
  const std::string_view wanted = name;
  if (wanted == "rmm_pool") return &Calls<Pool>::kPeer;
  if (wanted == "rmm_arena") return &Calls<Arena>::kPeer;
  if (wanted == "rmm_binning") return &Calls<Binning>::kPeer;
  return nullptr;
}
