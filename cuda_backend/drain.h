#ifndef STOWAGE_CUDA_BACKEND_DRAIN_H_
#define STOWAGE_CUDA_BACKEND_DRAIN_H_

#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "stowage/cuda_backend/context.h"

namespace stowage {

// Waits for all work queued in the context so far, that of destroyed streams
// too. Unlike cuCtxSynchronize it leaves captures in progress intact.
absl::Status DrainContext(const Context& context);

// The same for every device that is in use.
absl::Status DrainEveryContext();

// The contexts whose streams may touch one pool's memory. Thread-safe.
class UserContexts {
 public:
  explicit UserContexts(const Context& home) : contexts_{&home} {}

  void Add(const Context& context);
  absl::Status DrainAll();

 private:
  std::mutex mutex_;
  std::vector<const Context*> contexts_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DRAIN_H_
