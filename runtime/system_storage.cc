#include "stowage/runtime/system_storage.h"

#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/host_pages.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {
namespace {

constexpr uint64_t kSimulatedCapacity = uint64_t{320} << 30;

// The host's work is done by the time it frees.
class HostStream final : public Stream {
 public:
  absl::StatusOr<std::shared_ptr<Event>> Record() override {
    return PassedEvent();
  }
  absl::StatusOr<bool> Wait(Event& event) override { return event.Passed(); }
};

}  // namespace

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::Create(
    uint64_t alignment) {
  return OnNewPool(SystemMemorySize(), alignment);
}

absl::StatusOr<std::unique_ptr<SystemStorage>>
SystemStorage::CreateForSimulation(uint64_t alignment) {
  return OnNewPool(kSimulatedCapacity, alignment);
}

absl::StatusOr<std::unique_ptr<SystemStorage>> SystemStorage::CreateSibling()
    const {
  return OnPool(ledger_->pool(), alignment());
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
  STOWAGE_ASSIGN_OR_RETURN(
      auto ledger, Ledger::Open(std::move(pool), std::make_shared<HostStream>(),
                                Reach::kAlways, alignment));
  return std::unique_ptr<SystemStorage>(new SystemStorage(std::move(ledger)));
}

SystemStorage::SystemStorage(std::shared_ptr<Ledger> ledger)
    : ledger_(std::move(ledger)) {}

SystemStorage::~SystemStorage() { ledger_->Close(); }

MemoryPool& SystemStorage::pool() { return *ledger_->pool(); }

uint64_t SystemStorage::alignment() const {
  return ledger_->arena()->alignment();
}

absl::StatusOr<StorageHandle> SystemStorage::Alloc(uint64_t size) {
  StorageId id;
  if (ledger_->TryAlloc(size, id)) return StorageHandle{id, 0, size};
  return ledger_->Alloc(size);
}

absl::StatusOr<StorageResource> SystemStorage::Get(
    const StorageHandle& handle) {
  StorageResource resource;
  if (ledger_->TryGet(handle, resource)) return resource;
  return ledger_->Get(handle);
}

absl::Status SystemStorage::Dealloc(StorageId id) {
  if (ledger_->TryDealloc(id, [] { return false; })) return absl::OkStatus();
  return ledger_->Dealloc(id);
}

absl::Status SystemStorage::Flush() { return ledger_->Flush(); }

}  // namespace stowage
