// Work on large stretches of host memory, which one core cannot keep up with.

#ifndef STOWAGE_CUDA_BACKEND_LANES_H_
#define STOWAGE_CUDA_BACKEND_LANES_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace stowage {

// How many threads are worth starting for `bytes`. At least 1.
size_t LanesFor(uint64_t bytes);

// Calls run(0) here and run(1) to run(count - 1) on threads of their own, and
// waits for all. A lane whose thread cannot be started runs here too.
void RunLanes(size_t count, absl::FunctionRef<void(size_t lane)> run);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_LANES_H_
