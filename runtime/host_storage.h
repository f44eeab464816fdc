#ifndef STOWAGE_RUNTIME_HOST_STORAGE_H_
#define STOWAGE_RUNTIME_HOST_STORAGE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/storage.h"

namespace stowage {

// The part that the system, pinned and disk storages share. Their resources
// point at memory that the CPU can use, and their bindings have no slot.
class HostStorage : public Storage {
 public:
  ~HostStorage() override;

  MemoryPool& pool() final;
  uint64_t alignment() const final;
  [[gnu::always_inline]] absl::StatusOr<StorageHandle> Alloc(
      uint64_t size) override;
  [[gnu::always_inline]] absl::StatusOr<StorageResource> Get(
      const StorageHandle& handle) final;
  [[gnu::always_inline]] absl::Status Dealloc(StorageId id) override;
  [[gnu::always_inline]] absl::Status Flush() override;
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

// The hot paths are inline, so that a caller's handles and results stay in
// registers.

inline absl::StatusOr<StorageHandle> HostStorage::Alloc(uint64_t size) {
  StorageId id;
  if (ABSL_PREDICT_FALSE(!ledger_->TryAlloc(size, id))) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, ledger_->Alloc(size));
    id = handle.id;
  }
  return WholeHandle(id, size);
}

inline absl::StatusOr<StorageResource> HostStorage::Get(
    const StorageHandle& handle) {
  const auto [id, offset, size] = handle;
  StorageResource resource;
  if (ABSL_PREDICT_FALSE(!ledger_->TryGet({id, offset, size}, resource))) {
    STOWAGE_ASSIGN_OR_RETURN(resource, ledger_->Get({id, offset, size}));
  }
  return resource;
}

inline absl::Status HostStorage::Dealloc(StorageId id) {
  if (ABSL_PREDICT_FALSE(!ledger_->TryDealloc(id, [] { return false; }))) {
    STOWAGE_RETURN_IF_ERROR(ledger_->Dealloc(id));
  }
  return absl::OkStatus();
}

inline absl::Status HostStorage::Flush() {
  if (ABSL_PREDICT_FALSE(!ledger_->TryFlush())) {
    STOWAGE_RETURN_IF_ERROR(ledger_->Flush());
  }
  return absl::OkStatus();
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_HOST_STORAGE_H_
