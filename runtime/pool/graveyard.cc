#include "stowage/runtime/pool/graveyard.h"

#include <atomic>
#include <utility>

namespace stowage {
namespace {

struct Grave {
  std::shared_ptr<void> object;
  Grave* next;
};

// Without a lock, so that a fork cannot catch it held.
constinit std::atomic<Grave*> graves{nullptr};

}  // namespace

void Bury(std::shared_ptr<void> object) {
  auto* grave = new Grave{std::move(object), graves.load()};
  while (!graves.compare_exchange_weak(grave->next, grave)) {
  }
}

bool SweepGraveyard() {
  if (graves.load(std::memory_order_relaxed) == nullptr) return false;
  for (Grave* grave = graves.exchange(nullptr); grave != nullptr;) {
    delete std::exchange(grave, grave->next);
  }
  return true;
}

}  // namespace stowage
