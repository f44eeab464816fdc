// What the short GPU examples have in common, and a runtime would have already.

#ifndef STOWAGE_EXAMPLES_EXAMPLE_H_
#define STOWAGE_EXAMPLES_EXAMPLE_H_

#include <cuda.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/copier.h"        // IWYU pragma: export
#include "stowage/cuda_backend/cuda_storage.h"  // IWYU pragma: export

namespace example {

// A new stream of device 0, with a storage and a copier on it.
class Lane {
 public:
  static absl::StatusOr<std::unique_ptr<Lane>> Create();
  ~Lane();

  stowage::CudaStorage& storage() { return *storage_; }
  stowage::Copier& copier() { return *copier_; }

  // Stands in for a kernel that writes.
  absl::Status Fill(const stowage::StorageHandle& handle, uint8_t value);

  // Waits, and fails unless every byte is `value`.
  absl::Status Expect(const stowage::StorageHandle& handle, uint8_t value);

 private:
  Lane(const stowage::Driver& driver, CUstream stream)
      : driver_(driver), stream_(stream) {}

  const stowage::Driver& driver_;
  const CUstream stream_;
  std::unique_ptr<stowage::CudaStorage> storage_;
  std::unique_ptr<stowage::Copier> copier_;
};

absl::Status Require(bool condition, const char* otherwise);

// For main to return. Prints a failure.
int ExitStatus(const absl::Status& status);

}  // namespace example

#endif  // STOWAGE_EXAMPLES_EXAMPLE_H_
