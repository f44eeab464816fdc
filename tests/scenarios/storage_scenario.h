// A fixture with one CudaStorage on a stream and a pool of its own. Each test
// runs on virtual memory and on the fallback, and must leak nothing.

#ifndef STOWAGE_TESTS_SCENARIOS_STORAGE_SCENARIO_H_
#define STOWAGE_TESTS_SCENARIOS_STORAGE_SCENARIO_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/runtime/error.h"            // IWYU pragma: export
#include "stowage/tests/support/cuda_test.h"  // IWYU pragma: export

namespace stowage::test {

// Suits every test kernel.
inline constexpr LaunchShape kShape = {.grid = {128}, .block = {256}};

// Outlasts any few calls of the library.
inline constexpr auto kLongLag = std::chrono::milliseconds(100);

class StorageScenario
    : public CudaTest,
      public ::testing::WithParamInterface<CudaDevice::Backing> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static bool OnVirtualMemory() {
    return GetParam() == CudaDevice::Backing::kVirtualMemory;
  }

  StreamRef stream() const { return *stream_; }
  CudaStorage& storage() { return *storage_; }
  MemoryPool& pool() { return device_->pool(); }

  std::optional<TestStream> stream_;
  std::shared_ptr<CudaDevice> device_;
  std::unique_ptr<CudaStorage> storage_;

 private:
  DriverUsage usage_before_;
};

// Each of these fails the test on an error, and none waits or flushes.

// A new buffer that is given a pattern of its own.
StorageHandle NewFilled(CudaStorage& storage, uint64_t size);
// Queues a check of that pattern; see VerifyPattern.
void Verify(CudaStorage& storage, const StorageHandle& handle);

// Dealloc and Flush.
void Release(CudaStorage& storage, const StorageHandle& handle);

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SCENARIOS_STORAGE_SCENARIO_H_
