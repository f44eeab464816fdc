#ifndef STOWAGE_CUDA_BACKEND_PINNED_PAGES_H_
#define STOWAGE_CUDA_BACKEND_PINNED_PAGES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/host_addresses.h"

namespace stowage {

// Huge pages that are touched on several threads and then registered with the
// driver, which is several times faster than having the driver allocate them.
// One copy cannot span two registrations, so pages are not joined.
class PinnedPages final : public HostAddresses {
 public:
  explicit PinnedPages(const Context& context);

  bool joins_pages() const override { return false; }
  uint64_t capacity() const override;
  absl::StatusOr<uint64_t> Available() override;
  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override;
  absl::Status Release(Page page) override;
  absl::Status Map(uint64_t address, Page page) override;
  // The driver waits for the running kernels.
  absl::Status Unmap(Range range) override;
  absl::Status Drain() override;

 private:
  void Populate(Range range) const;
  absl::Status Register(Range range);

  const Context& context_;
  // The nearest to the GPU, or -1.
  int numa_node_ = -1;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_PINNED_PAGES_H_
