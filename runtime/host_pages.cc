#include "stowage/runtime/host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "stowage/runtime/error.h"
#include "stowage/runtime/host_addresses.h"

namespace stowage {
namespace {

class HostPages final : public HostAddresses {
 public:
  HostPages(int file, uint64_t capacity) : file_(file), capacity_(capacity) {}
  ~HostPages() override { close(file_); }

  uint64_t capacity() const override { return capacity_; }
  absl::StatusOr<uint64_t> Available() override { return capacity_ - held_; }

  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override {
    held_ += size;
    return Page{offset, size};
  }

  absl::Status Release(Page page) override {
    STOWAGE_RETURN_IF_ERROR(PunchHole(file_, page));
    held_ -= page.size;
    return absl::OkStatus();
  }

  absl::Status Map(uint64_t address, Page page) override {
    return MapFromFile(file_, address, page);
  }

 private:
  const int file_;
  const uint64_t capacity_;
  uint64_t held_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PageSource>> NewHostPages(uint64_t capacity) {
  const int file = memfd_create("stowage", MFD_CLOEXEC);
  if (file < 0) return ErrnoError("memfd_create");
  auto pages = std::make_unique<HostPages>(file, capacity);
  if (ftruncate(file, static_cast<off_t>(2 * RoundUp(capacity, kGranule))) <
      0) {
    return ErrnoError("ftruncate");
  }
  return pages;
}

uint64_t SystemMemorySize() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace stowage
