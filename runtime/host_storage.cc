#include "stowage/runtime/host_storage.h"

#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"

namespace stowage {
namespace {

// The host's work is done by the time it frees.
class HostStream final : public Stream {
 public:
  absl::StatusOr<std::shared_ptr<Event>> Record() override {
    return PassedEvent();
  }
  absl::StatusOr<bool> Wait(Event& event) override { return event.Passed(); }
};

}  // namespace

absl::StatusOr<std::shared_ptr<Ledger>> HostStorage::OpenLedger(
    std::shared_ptr<Pool> pool, uint64_t alignment) {
  return Ledger::Open(std::move(pool), std::make_shared<HostStream>(),
                      Reach::kAlways, alignment);
}

HostStorage::HostStorage(std::shared_ptr<Ledger> ledger)
    : ledger_(std::move(ledger)) {}

HostStorage::~HostStorage() { ledger_->Close(); }

MemoryPool& HostStorage::pool() { return *ledger_->pool(); }

uint64_t HostStorage::alignment() const {
  return ledger_->arena()->alignment();
}

absl::StatusOr<StorageHandle> HostStorage::Alloc(uint64_t size) {
  StorageId id;
  if (ledger_->TryAlloc(size, id)) return StorageHandle{id, 0, size};
  return ledger_->Alloc(size);
}

absl::StatusOr<StorageResource> HostStorage::Get(const StorageHandle& handle) {
  StorageResource resource;
  if (ledger_->TryGet(handle, resource)) return resource;
  return ledger_->Get(handle);
}

absl::Status HostStorage::Dealloc(StorageId id) {
  if (ledger_->TryDealloc(id, [] { return false; })) return absl::OkStatus();
  return ledger_->Dealloc(id);
}

absl::Status HostStorage::Flush() {
  return ledger_->TryFlush() ? absl::OkStatus() : ledger_->Flush();
}

absl::StatusOr<UniqueBuffer> HostStorage::AllocBuffer(uint64_t size) {
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, Alloc(size));
  STOWAGE_ASSIGN_OR_RETURN(const std::shared_ptr<Lease> lease,
                           ledger_->Hold(handle.id));
  return UniqueBuffer(
      RegionOf({.pointer = lease->allocation().address, .size = size}), handle,
      {.lease = lease.get(), .direct_file = direct_file()},
      [ledger = ledger_, lease = lease, id = handle.id]() mutable {
        lease = nullptr;
        ledger->Discard(id);
      });
}

}  // namespace stowage
