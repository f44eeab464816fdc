#ifndef STOWAGE_CUDA_BACKEND_DEVICE_PAGES_H_
#define STOWAGE_CUDA_BACKEND_DEVICE_PAGES_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/runtime/pool/page_source.h"

namespace stowage {

// Read and write access for the device with this ordinal.
CUmemAccessDesc FullAccessFor(int device);

// One device's memory, through the driver's virtual memory management.
class DevicePages final : public PageSource {
 public:
  // Whether the device has it, in pages as small as kGranule.
  static absl::StatusOr<bool> IsSupported(const Context& context);

  DevicePages(const Context& context, uint64_t capacity,
              std::shared_ptr<UserContexts> users);

  // Allow now opens mappings to this device too.
  void AddPeer(int device);

  uint64_t capacity() const override { return capacity_; }
  absl::StatusOr<uint64_t> Available() override;
  absl::StatusOr<Range> ReserveAddresses(uint64_t size) override;
  absl::Status FreeAddresses(Range range) override;
  absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) override;
  absl::StatusOr<Page> CreateApart(uint64_t size, bool exportable) override;
  absl::Status Zero(Range range) override;
  absl::Status Release(Page page) override;
  absl::Status Map(uint64_t address, Page page) override;
  absl::Status Allow(Range range) override;
  absl::Status Unmap(Range range) override;
  absl::Status Drain() override;
  uint64_t calls() const override { return calls_; }

 private:
  absl::Status Check(CUresult result, const char* call);

  const Context& context_;
  const std::shared_ptr<UserContexts> users_;
  const Driver& driver_;
  const uint64_t capacity_;
  const bool rdma_capable_;
  std::vector<CUmemAccessDesc> access_;
  uint64_t calls_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_DEVICE_PAGES_H_
