#ifndef STOWAGE_RUNTIME_HOST_PAGES_H_
#define STOWAGE_RUNTIME_HOST_PAGES_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "stowage/runtime/pool/page_source.h"

namespace stowage {

// Pages of system memory: stretches of one anonymous file, so that each can be
// mapped at several addresses. A page takes RAM only where it has been touched.
absl::StatusOr<std::unique_ptr<PageSource>> NewHostPages(uint64_t capacity);

// The machine's memory, or less under `ulimit -f`: the file is twice as long as
// the capacity.
uint64_t MostHostPageBytes();

uint64_t SystemMemorySize();

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_HOST_PAGES_H_
