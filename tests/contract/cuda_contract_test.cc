#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/contract/storage_contract.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

using ::testing::Values;
using enum CudaDevice::Backing;

class CudaBackend : public Backend {
 public:
  template <CudaDevice::Backing kBacking>
  static absl::StatusOr<std::unique_ptr<Backend>> Create(uint64_t alignment) {
    STOWAGE_RETURN_IF_ERROR(TestDriverStatus());
    auto backend = std::make_unique<CudaBackend>(alignment);
    STOWAGE_ASSIGN_OR_RETURN(backend->device_, CudaDevice::Create(0, kBacking));
    return backend;
  }

  explicit CudaBackend(uint64_t alignment) : alignment_(alignment) { ++alive; }

  ~CudaBackend() override {
    device_.reset();
    ExpectNoFaults();
    if (--alive == 0) {
      EXPECT_EQ(CurrentUsage(), DriverUsage{}) << "a leak";
    }
  }

  absl::StatusOr<std::unique_ptr<ComputeStorage>> NewStorage() override {
    return CudaStorage::Create(device_, stream_.handle, alignment_);
  }
  MemoryPool& pool() override { return device_->pool(); }
  bool limits_held_bytes() const override {
    return device_->backing() == kVirtualMemory;
  }

  void Fill(const StorageResource& resource, uint64_t seed) override {
    FillPattern(stream_, resource.pointer, resource.size, seed,
                resource.offset);
  }
  void Copy(const StorageResource& to, const StorageResource& from) override {
    CopyBytes(stream_, to.pointer, from.pointer, from.size);
  }
  uint64_t CountWrong(const StorageResource& resource, uint64_t seed) override {
    return CountWrongBytes(stream_, resource.pointer, resource.size, seed,
                           resource.offset);
  }

 private:
  static inline int alive = 0;

  const uint64_t alignment_;
  const TestStream stream_;
  std::shared_ptr<CudaDevice> device_;
};

class PinnedBackend : public HostBackend {
 public:
  static absl::StatusOr<std::unique_ptr<Backend>> Create(uint64_t alignment) {
    STOWAGE_RETURN_IF_ERROR(TestDriverStatus());
    auto backend = std::make_unique<PinnedBackend>();
    STOWAGE_ASSIGN_OR_RETURN(
        backend->first_,
        PinnedStorage::CreateOnNewPool(0, backend->stream_.handle, alignment));
    return backend;
  }

  absl::StatusOr<std::unique_ptr<ComputeStorage>> NewStorage() override {
    return first_->CreateSibling(stream_.handle);
  }

  // A flushed buffer is pending until a fence passes. Statistics record one.
  MemoryPool& pool() override {
    first_->pool().statistics();
    if (!InForkedChild()) Synchronize(stream_);
    return first_->pool();
  }

 private:
  const TestStream stream_;
  std::unique_ptr<PinnedStorage> first_;
};

INSTANTIATE_TEST_SUITE_P(Pinned, StorageContract,
                         Values(PinnedBackend::Create));
INSTANTIATE_TEST_SUITE_P(CudaPool, StorageContract,
                         Values(CudaBackend::Create<kVirtualMemory>));
INSTANTIATE_TEST_SUITE_P(CudaFallback, StorageContract,
                         Values(CudaBackend::Create<kDriverPool>));

}  // namespace
}  // namespace stowage::test
