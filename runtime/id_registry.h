// Storages take ids in blocks, so that issuing one touches nothing shared, and
// an id's upper half still tells whose it is. All of this is thread-safe and
// takes no other lock.

#ifndef STOWAGE_RUNTIME_ID_REGISTRY_H_
#define STOWAGE_RUNTIME_ID_REGISTRY_H_

#include <cstdint>
#include <memory>

#include "stowage/runtime/storage_handle.h"

namespace stowage {

class Ledger;

inline constexpr uint64_t kIdsPerBlock = uint64_t{1} << 32;

// Returns the first id of a block that has never been used.
StorageId ClaimIdBlock(std::weak_ptr<Ledger> owner);
// The block's ids now have no owner.
void AbandonIdBlock(StorageId first);

struct IdOrigin {
  bool claimed = false;
  std::shared_ptr<Ledger> owner;
};

IdOrigin OriginOf(StorageId id);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_ID_REGISTRY_H_
