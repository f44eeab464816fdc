#ifndef STOWAGE_RUNTIME_HOST_ADDRESSES_H_
#define STOWAGE_RUNTIME_HOST_ADDRESSES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/page_source.h"

namespace stowage {

// The part of a PageSource that is the same for all pages in the process's own
// address space.
class HostAddresses : public PageSource {
 public:
  absl::StatusOr<Range> ReserveAddresses(uint64_t size) override;
  absl::Status FreeAddresses(Range range) override;
  absl::Status Allow(Range /*range*/) override { return absl::OkStatus(); }
  absl::Status Unmap(Range range) override;
  absl::Status Drain() override { return absl::OkStatus(); }
  uint64_t calls() const override { return calls_; }

 protected:
  static void* At(uint64_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(address);
  }

  // For pages that are stretches of `file`, with their offsets as handles.
  absl::Status MapFromFile(int file, uint64_t address, Page page);
  absl::Status PunchHole(int file, Page page);

  // Counts a call, and returns its outcome.
  absl::Status Count(absl::Status outcome);
  absl::Status Check(bool worked, const char* call);

 private:
  uint64_t calls_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_HOST_ADDRESSES_H_
