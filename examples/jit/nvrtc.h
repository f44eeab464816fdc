// Compiles CUDA source at run time. NVRTC is opened at first use, so a program
// that links this still starts on a machine without it.

#ifndef STOWAGE_EXAMPLES_JIT_NVRTC_H_
#define STOWAGE_EXAMPLES_JIT_NVRTC_H_

#include <string>

#include "absl/status/statusor.h"

namespace stowage::jit {

// Returns an image for cuModuleLoadData. `architecture` is the compute
// capability without its dot, such as 90. A failure carries the compiler's log.
absl::StatusOr<std::string> CompileToCubin(const std::string& source,
                                           int architecture);

}  // namespace stowage::jit

#endif  // STOWAGE_EXAMPLES_JIT_NVRTC_H_
