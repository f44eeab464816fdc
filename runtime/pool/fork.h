#ifndef STOWAGE_RUNTIME_POOL_FORK_H_
#define STOWAGE_RUNTIME_POOL_FORK_H_

#include <cstdint>

#include "absl/status/status.h"

namespace stowage {

// Remembers which process made an object. A forked child must leave its
// parent's pools alone: their locks may be held by threads that it does not
// have, and their pages are still the parent's.
class ProcessMark {
 public:
  ProcessMark();

  bool inherited() const;

 private:
  uint32_t forks_;
};

absl::Status InheritedError();

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_FORK_H_
