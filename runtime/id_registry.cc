#include "stowage/runtime/id_registry.h"

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace stowage {
namespace {

struct Registry {
  std::mutex mutex;
  // Block 0 is never claimed.
  uint64_t last_block = 0;
  absl::flat_hash_map<uint64_t, std::weak_ptr<Ledger>> owners;
};

// Never destroyed: storages may be static objects.
Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace

StorageId ClaimIdBlock(std::weak_ptr<Ledger> owner) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.owners[++registry.last_block] = std::move(owner);
  return {registry.last_block * kIdsPerBlock};
}

void AbandonIdBlock(StorageId first) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.owners.erase(first.value / kIdsPerBlock);
}

IdOrigin OriginOf(StorageId id) {
  Registry& registry = TheRegistry();
  const uint64_t block = id.value / kIdsPerBlock;
  const std::lock_guard lock(registry.mutex);
  const auto it = registry.owners.find(block);
  return {block != 0 && block <= registry.last_block,
          it == registry.owners.end() ? nullptr : it->second.lock()};
}

}  // namespace stowage
