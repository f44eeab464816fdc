#ifndef STOWAGE_RUNTIME_SYSTEM_STORAGE_H_
#define STOWAGE_RUNTIME_SYSTEM_STORAGE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "stowage/runtime/host_storage.h"

namespace stowage {

// A ComputeStorage in system memory, with the same pool and page sizes as on a
// GPU. Resources point at ordinary host memory and their bindings have no slot.
class SystemStorage final : public HostStorage {
 public:
  // On a pool of its own, as large as the machine's memory, or as half of
  // `ulimit -f` if that is less. `alignment` is a power of two from 256 bytes
  // to 2 MiB.
  static absl::StatusOr<std::unique_ptr<SystemStorage>> Create(
      uint64_t alignment = 256);

  // On a pool of 320 GiB, whatever the machine has: to learn what a job would
  // hold on a GPU. Do not touch the buffers.
  static absl::StatusOr<std::unique_ptr<SystemStorage>> CreateForSimulation(
      uint64_t alignment = 256);

  // Another storage on the same pool, say for another thread. Each one's ids
  // are foreign to the other.
  absl::StatusOr<std::unique_ptr<SystemStorage>> CreateSibling() const;

  Region RegionOf(const StorageResource& resource) const override;

 private:
  static absl::StatusOr<std::unique_ptr<SystemStorage>> OnNewPool(
      uint64_t capacity, uint64_t alignment);
  static absl::StatusOr<std::unique_ptr<SystemStorage>> OnPool(
      std::shared_ptr<Pool> pool, uint64_t alignment);

  explicit SystemStorage(std::shared_ptr<Ledger> ledger);
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_SYSTEM_STORAGE_H_
