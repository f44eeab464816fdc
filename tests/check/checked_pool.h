#ifndef STOWAGE_TESTS_CHECK_CHECKED_POOL_H_
#define STOWAGE_TESTS_CHECK_CHECKED_POOL_H_

#include <cuda.h>

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/check/poisoner.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/tests/support/test_kernels.h"

namespace stowage::test {

// A new pool, made while STOWAGE_CHECK is `value`. No other thread may be using
// the environment.
inline absl::StatusOr<std::shared_ptr<CudaDevice>> CreateCheckedDevice(
    int ordinal, CudaDevice::Backing backing, const char* value = "1") {
  setenv("STOWAGE_CHECK", value, 1);  // NOLINT(concurrency-mt-unsafe)
  auto device = CudaDevice::Create(ordinal, backing);
  unsetenv("STOWAGE_CHECK");  // NOLINT(concurrency-mt-unsafe)
  return device;
}

// Launches a kernel that writes `size` bytes from `offset`. The first and the
// last of them are not poison.
inline void PlantWrite(StreamRef stream, CUdeviceptr buffer, int64_t offset,
                       uint64_t size = 1) {
  uint64_t seed = 1;
  while (PatternByte(PatternStart(seed)) == Poisoner::kPoison ||
         PatternByte(PatternStart(seed) + size - 1) == Poisoner::kPoison) {
    ++seed;
  }
  FillPattern(stream, buffer + offset, size, seed);
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_CHECK_CHECKED_POOL_H_
