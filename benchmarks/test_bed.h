#ifndef STOWAGE_BENCHMARKS_TEST_BED_H_
#define STOWAGE_BENCHMARKS_TEST_BED_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"

namespace stowage::bench {

// A storage on a new pool, and the means to check what its buffers hold.
class TestBed {
 public:
  // For buffers of up to `largest` bytes.
  static absl::StatusOr<TestBed> Open(Gpu& gpu, uint64_t largest);

  // Gives a buffer random bytes that depend on `seed`, which is below 2^17, and
  // later checks every one. Both wait.
  absl::Status Write(const StorageHandle& handle, uint32_t seed);
  absl::Status Verify(const StorageHandle& handle, uint32_t seed);

  // What the card has given out since Open.
  absl::StatusOr<double> HeldBytes() const;

  std::shared_ptr<CudaDevice> device;
  std::unique_ptr<CudaStorage> storage;
  std::unique_ptr<PinnedStorage> pinned;

 private:
  explicit TestBed(const Gpu& gpu) : gpu_(&gpu) {}

  absl::StatusOr<Buffer> Pattern(uint32_t seed, uint64_t size) const;

  const Gpu* gpu_;
  std::unique_ptr<Copier> copier_;
  Buffer random_;
  Buffer read_back_;
  uint64_t idle_free_ = 0;
};

// From an idle device until it is idle again.
absl::StatusOr<double> Milliseconds(const Gpu& gpu,
                                    absl::FunctionRef<absl::Status()> work);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_TEST_BED_H_
