#include "stowage/runtime/host_pages.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/host_addresses.h"

namespace stowage {
namespace {

class HostPages final : public HostAddresses {
 public:
  HostPages(Descriptor file, uint64_t capacity)
      : file_(std::move(file)), capacity_(capacity) {}

  uint64_t capacity() const override { return capacity_; }
  absl::StatusOr<uint64_t> Available() override { return capacity_ - held_; }

  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override {
    held_ += size;
    return Page{offset, size};
  }

  absl::Status Release(Page page) override {
    STOWAGE_RETURN_IF_ERROR(PunchHole(file_.get(), page));
    held_ -= page.size;
    return absl::OkStatus();
  }

  absl::Status Map(uint64_t address, Page page) override {
    return MapFromFile(file_.get(), address, page);
  }

 private:
  const Descriptor file_;
  const uint64_t capacity_;
  uint64_t held_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PageSource>> NewHostPages(uint64_t capacity) {
  STOWAGE_ASSIGN_OR_RETURN(
      Descriptor file,
      NewMemoryFile("stowage", 2 * RoundUp(capacity, kGranule)));
  return std::make_unique<HostPages>(std::move(file), capacity);
}

uint64_t MostHostPageBytes() {
  return std::clamp(RoundDown(FileSizeLimit() / 2, kGranule), kGranule,
                    SystemMemorySize());
}

uint64_t SystemMemorySize() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace stowage
