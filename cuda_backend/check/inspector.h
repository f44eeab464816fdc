#ifndef STOWAGE_CUDA_BACKEND_CHECK_INSPECTOR_H_
#define STOWAGE_CUDA_BACKEND_CHECK_INSPECTOR_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/check/guarded_buffer.h"
#include "stowage/cuda_backend/check/poisoner.h"

namespace stowage {

// Looks for stray writes to guarded buffers, and keeps the reports. Not
// thread-safe.
class Inspector {
 public:
  Inspector(Poisoner& poisoner, std::string pool_name)
      : poisoner_(poisoner), pool_name_(std::move(pool_name)) {}

  // Tells standard error of each written part, and poisons it again, so that
  // one write is reported once. Fails only if the driver does.
  absl::Status Inspect(absl::Span<const GuardedBuffer> buffers);

  // kStrayWrite with what has been found since the last call, or OK.
  absl::Status TakeReports();

 private:
  absl::Status Report(const GuardedBuffer& buffer);

  Poisoner& poisoner_;
  const std::string pool_name_;
  uint64_t found_ = 0;
  // The first few of those.
  std::vector<std::string> reports_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_INSPECTOR_H_
