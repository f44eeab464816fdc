#ifndef STOWAGE_EXAMPLES_JIT_HOST_BACKEND_H_
#define STOWAGE_EXAMPLES_JIT_HOST_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "stowage/examples/jit/backend.h"

namespace stowage::jit {

// Interprets kernels on a SystemStorage. It has no graphs, so a replay simply
// does the captured work again.
absl::StatusOr<std::unique_ptr<Backend>> CreateHostBackend();

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_HOST_BACKEND_H_
