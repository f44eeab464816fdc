#ifndef STOWAGE_RUNTIME_HOST_STORAGE_H_
#define STOWAGE_RUNTIME_HOST_STORAGE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/storage.h"

namespace stowage {

class Ledger;
class Pool;

// The part that the system, pinned and disk storages share. Their resources
// point at memory that the CPU can use, and their bindings have no slot.
class HostStorage : public Storage {
 public:
  ~HostStorage() override;

  MemoryPool& pool() final;
  uint64_t alignment() const final;
  absl::StatusOr<StorageHandle> Alloc(uint64_t size) override;
  absl::StatusOr<StorageResource> Get(const StorageHandle& handle) final;
  absl::Status Dealloc(StorageId id) override;
  absl::Status Flush() override;
  absl::StatusOr<UniqueBuffer> AllocBuffer(uint64_t size) override;

 protected:
  // A ledger for work that is done by the time it frees.
  static absl::StatusOr<std::shared_ptr<Ledger>> OpenLedger(
      std::shared_ptr<Pool> pool, uint64_t alignment);

  explicit HostStorage(std::shared_ptr<Ledger> ledger);

  Ledger& ledger() const { return *ledger_; }

 private:
  // See BufferTraits.
  virtual int direct_file() const { return -1; }

  const std::shared_ptr<Ledger> ledger_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_HOST_STORAGE_H_
