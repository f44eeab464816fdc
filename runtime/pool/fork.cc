#include "stowage/runtime/pool/fork.h"

#include <pthread.h>

#include <atomic>

#include "stowage/runtime/error.h"

namespace stowage {
namespace {

constinit std::atomic<uint32_t> forks{0};

uint32_t WatchForks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace

ProcessMark::ProcessMark() : forks_(WatchForks()) {}

bool ProcessMark::inherited() const {
  return forks_ != forks.load(std::memory_order_relaxed);
}

absl::Status InheritedError() {
  return MakeError(ErrorKind::kUnavailable,
                   "this process was forked from the one that owns the memory "
                   "pool; start it with exec or spawn instead");
}

}  // namespace stowage
