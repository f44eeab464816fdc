// Where the example runtime's kernels run. The two backends are the only code
// that knows which kind of storage is in use.

#ifndef STOWAGE_EXAMPLES_JIT_BACKEND_H_
#define STOWAGE_EXAMPLES_JIT_BACKEND_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/examples/jit/kernel.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/runtime/storage_handle.h"

namespace stowage::jit {

struct KernelCall {
  struct Input {
    StorageHandle handle;
    Loops strides;
  };

  Expression expression;
  StorageHandle out;
  Loops extent;
  std::vector<Input> inputs;
  std::vector<float> scalars;
};

// Serves the thread that made it, and must outlive its tensors and replays.
class Backend {
 public:
  using Work = std::function<absl::Status()>;

  virtual ~Backend() = default;

  virtual std::string Describe() const = 0;
  virtual ComputeStorage& storage() = 0;
  virtual MemoryPool& pool() = 0;

  // Both copy the whole handle, and are done with `data` when they return.
  virtual absl::Status Write(const StorageHandle& to, const float* data) = 0;
  virtual absl::Status Read(const StorageHandle& from, float* data) = 0;

  // Launches the kernel, then flushes the storage.
  virtual absl::Status Run(const KernelCall& call) = 0;

  // Waits for everything launched so far.
  virtual absl::Status Synchronize() = 0;

  // Returns a replay of `work`, without doing it yet. `work` may make and drop
  // tensors, but may only run kernels that have run before, and no copies.
  virtual absl::StatusOr<Work> Capture(Work work) = 0;
};

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_BACKEND_H_
