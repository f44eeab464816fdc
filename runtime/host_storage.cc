#include "stowage/runtime/host_storage.h"

#include <utility>

#include "stowage/runtime/error.h"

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
