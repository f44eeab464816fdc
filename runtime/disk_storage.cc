#include "stowage/runtime/disk_storage.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/host_addresses.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {

// A page lies at the same offset in the file as in the pool's addresses.
class DiskPages final : public HostAddresses {
 public:
  DiskPages(File file, uint64_t capacity)
      : file_(std::move(file)), capacity_(capacity) {}

  const File& file() const { return file_; }
  uint64_t OffsetOf(uint64_t address) const { return address - first_address_; }

  bool joins_pages() const override { return false; }
  uint64_t capacity() const override { return capacity_; }

  // Create finds out, and can say why.
  absl::StatusOr<uint64_t> Available() override { return capacity_; }

  // Why the latest page could not be made, or OK. Thread-safe.
  absl::Status refusal() const {
    const std::lock_guard lock(mutex_);
    return refusal_;
  }

  absl::StatusOr<Range> ReserveAddresses(uint64_t size) override {
    STOWAGE_ASSIGN_OR_RETURN(const Range home,
                             HostAddresses::ReserveAddresses(size));
    first_address_ = home.begin;
    return home;
  }

  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override {
    const Page page{offset, size};
    const std::lock_guard lock(mutex_);
    refusal_ = Count(file_.Preallocate(offset, size));
    if (refusal_.ok()) return page;
    Release(page).IgnoreError();
    return refusal_;
  }

  // On a file system without holes this fails, and the space stays with the
  // file for a later page.
  absl::Status Release(Page page) override {
    return PunchHole(file_.descriptor(), page);
  }

  absl::Status Map(uint64_t address, Page page) override {
    return MapFromFile(file_.descriptor(), address, page);
  }

 private:
  const File file_;
  const uint64_t capacity_;
  uint64_t first_address_ = 0;
  mutable std::mutex mutex_;
  absl::Status refusal_;
};

absl::StatusOr<std::unique_ptr<DiskStorage>> DiskStorage::Create(
    const std::string& directory, uint64_t alignment) {
  // The pool takes twice its capacity in addresses.
  constexpr uint64_t kMaxCapacity = uint64_t{8} << 40;
  const std::string making =
      absl::StrCat("making a scratch file in \"", directory, "\"");
  struct statvfs disk{};
  if (statvfs(directory.c_str(), &disk) < 0) return ErrnoError(making.c_str());
  std::string path = absl::StrCat(directory, "/stowage-XXXXXX");
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return ErrnoError(making.c_str());
  auto pages = std::make_unique<DiskPages>(
      File(descriptor, path),
      std::min(kMaxCapacity, disk.f_blocks * disk.f_frsize));
  if (unlink(path.c_str()) < 0) return ErrnoError(making.c_str());
  const DiskPages& kept = *pages;
  STOWAGE_ASSIGN_OR_RETURN(auto pool, PagePool::Create(std::move(pages)));
  pool->tracker().SetName("disk");
  return OnPool(std::move(pool), kept, alignment);
}

absl::StatusOr<std::unique_ptr<DiskStorage>> DiskStorage::CreateSibling()
    const {
  return OnPool(ledger().pool(), pages_, alignment());
}

absl::StatusOr<std::unique_ptr<DiskStorage>> DiskStorage::OnPool(
    std::shared_ptr<Pool> pool, const DiskPages& pages, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto ledger, OpenLedger(std::move(pool), alignment));
  return std::unique_ptr<DiskStorage>(
      new DiskStorage(std::move(ledger), pages));
}

DiskStorage::DiskStorage(std::shared_ptr<Ledger> ledger, const DiskPages& pages)
    : HostStorage(std::move(ledger)), pages_(pages) {}

// The pool's own report would show only that it is far from its capacity.
absl::StatusOr<StorageHandle> DiskStorage::Alloc(uint64_t size) {
  absl::StatusOr<StorageHandle> handle = HostStorage::Alloc(size);
  if (KindOf(handle.status()) != ErrorKind::kOutOfMemory) return handle;
  const absl::Status cause = pages_.refusal();
  if (cause.ok()) return handle;
  return MakeError(
      ErrorKind::kOutOfMemory,
      absl::StrCat(cause.message(), "; ", handle.status().message()),
      NativeCodeOf(cause));
}

Region DiskStorage::RegionOf(const StorageResource& resource) const {
  return {resource.pointer == 0 ? 0 : pages_.OffsetOf(resource.pointer),
          resource.size, StorageKind::Disk(pages_.file().descriptor())};
}

int DiskStorage::direct_file() const { return pages_.file().direct(); }

}  // namespace stowage
