// Sorts with Thrust on Stowage's pool and, with -DWITH_RMM, through RMM too.
// build_example builds it.

#include <thrust/device_vector.h>
#include <thrust/equal.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>

#include "stowage/integrations/cccl/memory_resource.h"
#include "stowage/integrations/cccl/thrust_allocator.h"

#ifdef WITH_RMM
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#endif

namespace {

constexpr int kCount = 1 << 24;

template <typename Policy, typename Iterator>
bool Sorts(const Policy& policy, Iterator first, Iterator last) {
  thrust::sequence(policy, first, last, kCount - 1, -1);
  thrust::sort(policy, first, last);
  return thrust::equal(policy, first, last, thrust::counting_iterator<int>(0));
}

bool WithThrust(cudaStream_t stream) {
  thrust::device_vector<int, stowage::ThrustAllocator<int>> keys(kCount);
  stowage::ThrustAllocator<char> scratch(stream);
  return Sorts(thrust::cuda::par(scratch).on(stream), keys.begin(), keys.end());
}

#ifdef WITH_RMM
bool WithRmm(cudaStream_t stream) {
  stowage::MemoryResource resource;
  rmm::device_uvector<int> keys(kCount, stream, resource);
  return Sorts(rmm::exec_policy(stream, resource), keys.begin(), keys.end());
}
#endif

// The keys and the sort's second copy of them must both come from the pool.
bool Run(const char* name, bool (*job)(cudaStream_t), cudaStream_t stream) {
  stowage_pool* pool = nullptr;
  stowage_scope* scope = nullptr;
  if (stowage_device_pool(0, &pool) != STOWAGE_OK ||
      stowage_scope_begin(pool, name, stowage_log_sink, nullptr, &scope) !=
          STOWAGE_OK) {
    throw std::runtime_error(stowage_last_error().message);
  }
  const bool sorted = job(stream);
  stowage_scope_metrics used = {};
  stowage_scope_read(scope, &used);
  stowage_scope_end(scope);
  const bool right = sorted && used.own_bytes == 0 &&
                     used.own_peak_bytes >= 2 * sizeof(int) * kCount;
  std::printf("%s: %s\n", name, right ? "sorted on Stowage" : "WRONG");
  return right;
}

}  // namespace

int main() try {
  cudaStream_t stream = nullptr;
  if (const cudaError_t error = cudaStreamCreate(&stream)) {
    throw std::runtime_error(cudaGetErrorString(error));
  }
  bool right = Run("Thrust", WithThrust, stream);
#ifdef WITH_RMM
  right &= Run("RMM", WithRmm, stream);
#endif
  cudaStreamDestroy(stream);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
