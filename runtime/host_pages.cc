#include "stowage/runtime/host_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stowage/runtime/error.h"

namespace stowage {
namespace {

constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* At(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class HostPages final : public PageSource {
 public:
  HostPages(int file, uint64_t capacity) : file_(file), capacity_(capacity) {}
  ~HostPages() override { close(file_); }

  uint64_t capacity() const override { return capacity_; }
  absl::StatusOr<uint64_t> Available() override { return capacity_ - held_; }

  absl::StatusOr<Range> ReserveAddresses(uint64_t size) override {
    void* start =
        mmap(nullptr, size + kGranule, PROT_NONE, kReservation, -1, 0);
    STOWAGE_RETURN_IF_ERROR(Check(start != MAP_FAILED, "mmap"));
    const auto first = reinterpret_cast<uint64_t>(start);
    const Range range{RoundUp(first, kGranule),
                      RoundUp(first, kGranule) + size};
    if (first < range.begin) munmap(start, range.begin - first);
    munmap(At(range.end), first + size + kGranule - range.end);
    return range;
  }

  absl::Status FreeAddresses(Range range) override {
    return Check(munmap(At(range.begin), range.size()) == 0, "munmap");
  }

  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override {
    held_ += size;
    return Page{offset, size};
  }

  absl::Status Release(Page page) override {
    STOWAGE_RETURN_IF_ERROR(
        Check(fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        static_cast<off_t>(page.handle),
                        static_cast<off_t>(page.size)) == 0,
              "fallocate"));
    held_ -= page.size;
    return absl::OkStatus();
  }

  absl::Status Map(uint64_t address, Page page) override {
    return Check(mmap(At(address), page.size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_FIXED, file_,
                      static_cast<off_t>(page.handle)) != MAP_FAILED,
                 "mmap");
  }

  absl::Status Allow(Range) override { return absl::OkStatus(); }

  absl::Status Unmap(Range range) override {
    return Check(mmap(At(range.begin), range.size(), PROT_NONE,
                      kReservation | MAP_FIXED, -1, 0) != MAP_FAILED,
                 "mmap");
  }

  absl::Status Drain() override { return absl::OkStatus(); }
  uint64_t calls() const override { return calls_; }

 private:
  absl::Status Check(bool worked, const char* call) {
    ++calls_;
    return worked ? absl::OkStatus() : ErrnoError(call);
  }

  const int file_;
  const uint64_t capacity_;
  uint64_t held_ = 0;
  uint64_t calls_ = 0;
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
