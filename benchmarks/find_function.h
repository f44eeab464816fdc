#ifndef STOWAGE_BENCHMARKS_FIND_FUNCTION_H_
#define STOWAGE_BENCHMARKS_FIND_FUNCTION_H_

#include <dlfcn.h>

#include <string>

#include "absl/status/status.h"
#include "stowage/runtime/error.h"

namespace stowage::bench {

// Sets `function` to the one called `name` in a shared library, which stays
// loaded. kUnavailable if either is missing.
template <typename Function>
absl::Status FindFunction(const std::string& library, const char* name,
                          Function*& function) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const symbol = handle == nullptr ? nullptr : dlsym(handle, name);
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (symbol == nullptr) return MakeError(ErrorKind::kUnavailable, dlerror());
  function = reinterpret_cast<Function*>(symbol);
  return absl::OkStatus();
}

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_FIND_FUNCTION_H_
