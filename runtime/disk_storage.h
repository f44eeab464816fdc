#ifndef STOWAGE_RUNTIME_DISK_STORAGE_H_
#define STOWAGE_RUNTIME_DISK_STORAGE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "stowage/runtime/host_storage.h"

namespace stowage {

class DiskPages;

// A storage in a scratch file that has no name, so that nothing is left of it
// however the process ends. A buffer is one stretch of the file, whose disk
// space is set aside by Alloc: a full disk is kOutOfMemory then, not a fault at
// a later write. Get gives the buffer mapped into memory; copies read and write
// the file. For a file to keep, see buffer/file_buffer.h.
class DiskStorage final : public HostStorage {
 public:
  // On a pool of its own, as large as the file system of `directory`. Direct
  // I/O needs the default alignment or more.
  static absl::StatusOr<std::unique_ptr<DiskStorage>> Create(
      const std::string& directory, uint64_t alignment = 4096);

  // Another storage in the same file. Each one's ids are foreign to the other.
  absl::StatusOr<std::unique_ptr<DiskStorage>> CreateSibling() const;

  absl::StatusOr<StorageHandle> Alloc(uint64_t size) override;
  Region RegionOf(const StorageResource& resource) const override;

 private:
  static absl::StatusOr<std::unique_ptr<DiskStorage>> OnPool(
      std::shared_ptr<Pool> pool, const DiskPages& pages, uint64_t alignment);

  DiskStorage(std::shared_ptr<Ledger> ledger, const DiskPages& pages);

  int direct_file() const override;

  // The pool's.
  const DiskPages& pages_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_DISK_STORAGE_H_
