#include "stowage/runtime/system_storage.h"

#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/host_pages.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {
namespace {

constexpr uint64_t kSimulatedCapacity = uint64_t{320} << 30;

}  // namespace

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::Create(
    uint64_t alignment) {
  return OnNewPool(MostHostPageBytes(), alignment);
}

absl::StatusOr<std::unique_ptr<SystemStorage>>
SystemStorage::CreateForSimulation(uint64_t alignment) {
  return OnNewPool(kSimulatedCapacity, alignment);
}

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::CreateSibling()
    const {
  return OnPool(ledger().pool(), alignment());
}

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::OnNewPool(
    uint64_t capacity, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto pages, NewHostPages(capacity));
  STOWAGE_ASSIGN_OR_RETURN(auto pool, PagePool::Create(std::move(pages)));
  pool->tracker().SetName("system");
  return OnPool(std::move(pool), alignment);
}

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::OnPool(
    std::shared_ptr<Pool> pool, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto ledger, OpenLedger(std::move(pool), alignment));
  return std::unique_ptr<SystemStorage>(new SystemStorage(std::move(ledger)));
}

SystemStorage::SystemStorage(std::shared_ptr<Ledger> ledger)
    : HostStorage(std::move(ledger)) {}

Region SystemStorage::RegionOf(const StorageResource& resource) const {
  return {resource.pointer, resource.size, StorageKind::System()};
}

}  // namespace stowage
