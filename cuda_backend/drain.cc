#include "stowage/cuda_backend/drain.h"

#include <algorithm>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {

// Freeing pinned memory waits for the whole context, and is legal during a
// capture in relaxed mode. tests/driver holds the driver to both.
absl::Status DrainContext(const Context& context) {
  const Driver& driver = context.driver();
  void* token = nullptr;
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuMemHostAlloc", [&] {
    return driver.MemHostAlloc(&token, 1, 0);
  }));
  return Insist([&] {
    return CallDriver(context, "cuMemFreeHost",
                      [&] { return driver.MemFreeHost(token); });
  });
}

absl::Status DrainEveryContext() {
  STOWAGE_ASSIGN_OR_RETURN(const int count, Context::DeviceCount());
  for (int device = 0; device < count; ++device) {
    if (!Context::Exists(device)) continue;
    STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
    STOWAGE_RETURN_IF_ERROR(DrainContext(*context));
  }
  return absl::OkStatus();
}

void UserContexts::Add(const Context& context) {
  const std::lock_guard lock(mutex_);
  if (std::count(contexts_.begin(), contexts_.end(), &context) == 0) {
    contexts_.push_back(&context);
  }
}

absl::Status UserContexts::DrainAll() {
  std::unique_lock lock(mutex_);
  const std::vector<const Context*> contexts = contexts_;
  lock.unlock();
  for (const Context* context : contexts) {
    STOWAGE_RETURN_IF_ERROR(DrainContext(*context));
  }
  return absl::OkStatus();
}

}  // namespace stowage
