#include "stowage/tests/scenarios/storage_scenario.h"

#include <cstdint>

#include "stowage/tests/scenarios/leaks.h"

namespace stowage::test {
namespace {

StreamRef StreamOf(CudaStorage& storage) {
  return {storage.stream(), storage.device().context().device()};
}

}  // namespace

void StorageScenario::SetUp() {
  CudaTest::SetUp();
  if (IsSkipped()) return;
  usage_before_ = CurrentUsage();
  stream_.emplace();
  ASSERT_OK_AND_ASSIGN(device_, CudaDevice::Create(0, GetParam()));
  ASSERT_OK_AND_ASSIGN(storage_, CudaStorage::Create(device_, stream_->handle));
}

void StorageScenario::TearDown() {
  storage_.reset();
  device_.reset();
  CudaTest::TearDown();
  if (TestDriverStatus().ok()) ExpectNoLeakSince(usage_before_);
}

StorageHandle NewFilled(CudaStorage& storage, uint64_t size) {
  StorageHandle handle;
  [&] {
    ASSERT_OK_AND_ASSIGN(handle, storage.Alloc(size));
    ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage.Get(handle));
    FillPattern(StreamOf(storage), resource.pointer, size, handle.id.value);
  }();
  return handle;
}

void Verify(CudaStorage& storage, const StorageHandle& handle) {
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage.Get(handle));
  VerifyPattern(StreamOf(storage), resource.pointer, handle.size,
                handle.id.value, handle.offset);
}

void Release(CudaStorage& storage, const StorageHandle& handle) {
  EXPECT_OK(storage.Dealloc(handle.id));
  EXPECT_OK(storage.Flush());
}

INSTANTIATE_TEST_SUITE_P(, StorageScenario,
                         ::testing::Values(CudaDevice::Backing::kVirtualMemory,
                                           CudaDevice::Backing::kDriverPool),
                         [](const auto& instance) {
                           return instance.index == 0 ? "Pool" : "Fallback";
                         });

}  // namespace stowage::test
