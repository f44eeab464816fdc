#ifndef STOWAGE_RUNTIME_POOL_ALIAS_USE_H_
#define STOWAGE_RUNTIME_POOL_ALIAS_USE_H_

#include <mutex>
#include <utility>

#include "stowage/runtime/pool/fence.h"

namespace stowage {

// Who may still touch a stretch of addresses, which must stay mapped until
// nobody does. Thread-safe.
class AliasUse {
 public:
  void Begin() {
    const std::lock_guard lock(mutex_);
    ++buffers_;
  }

  // A buffer is gone, but the work before `fence` may still use it.
  void End(FencePtr fence) {
    const std::lock_guard lock(mutex_);
    fences_.Add(std::move(fence));
    --buffers_;
  }

  bool Idle() {
    const std::lock_guard lock(mutex_);
    return buffers_ == 0 && fences_.Unpassed() == nullptr;
  }

 private:
  std::mutex mutex_;
  int buffers_ = 0;
  FenceSet fences_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ALIAS_USE_H_
