// The start and the end of a process, and forks.

#include <cstdint>
#include <memory>
#include <utility>

#include "stowage/cuda_backend/context.h"
#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kSize = 8 * kMiB;

// Frees its buffer when it goes, as a tensor would.
class Tensor {
 public:
  ~Tensor() {
    if (storage_ == nullptr) return;
    storage_->Dealloc(handle_.id).IgnoreError();
    storage_->Flush().IgnoreError();
  }

  void Start(std::shared_ptr<CudaDevice> device, CUstream stream) {
    ASSERT_OK_AND_ASSIGN(storage_,
                         CudaStorage::Create(std::move(device), stream));
    handle_ = NewFilled(*storage_, kSize);
    NewFilled(*storage_, kKiB);  // Never freed.
  }

 private:
  std::unique_ptr<CudaStorage> storage_;
  StorageHandle handle_;
};

// Made before the driver starts, and so destroyed after it has shut down.
Tensor global_tensor;

using ProcessScenario = CudaTest;

TEST_F(ProcessScenario, NothingRunsBeforeMain) {
  ExpectPassesInNewProcess([] {
    // Had the driver been loaded before main, the spy would miss that too.
    EXPECT_EQ(CallCount(), 0);
    EXPECT_FALSE(Context::Exists(0));
    EXPECT_OK(CudaStorage::Create());
    EXPECT_EQ(CallCount(DriverCall::kInit), 1);
  });
}

TEST_F(ProcessScenario, ProcessesExitCleanlyWithLiveBuffersAndRunningKernels) {
  // A context takes a GPU long to make: use --gtest_repeat for more.
  const int processes = OnRealGpu() ? 4 : 100;
  for (int process = 0; process < processes && !HasFailure(); ++process) {
    ExpectPassesInNewProcess([process] {
      const auto device = [process] {
        return process % 4 == 0
                   ? CudaDevice::Get(0)
                   : CudaDevice::Create(
                         0, process % 2 == 0
                                ? CudaDevice::Backing::kDriverPool
                                : CudaDevice::Backing::kVirtualMemory);
      };
      if (!OnRealGpu()) fake::Seed(process);
      static Tensor local_static_tensor;
      thread_local Tensor thread_local_tensor;
      static auto* const never_destroyed_tensor = new Tensor;
      for (Tensor* tensor : {&global_tensor, &local_static_tensor,
                             &thread_local_tensor, never_destroyed_tensor}) {
        ASSERT_OK_AND_ASSIGN(auto its_device, device());
        ASSERT_OK(its_device->Malloc(kSize, nullptr));
        tensor->Start(std::move(its_device), nullptr);
      }
      Lag({nullptr}, kLongLag);
    });
  }
}

TEST_P(StorageScenario, AForkedChildCannotAllocateAndFreesWithoutTheDriver) {
  const StorageHandle handle = NewFilled(storage(), kSize);
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       device_->Malloc(kSize, stream().handle));
  // The child could be served from these without asking the driver.
  for (const uint64_t size : {kKiB, kSize}) {
    Release(storage(), NewFilled(storage(), size));
  }

  ExpectPassesInForkedChild([&] {
    const int64_t calls = CallCount();
    const auto blames_the_fork = FailsWith(kUnavailable, "fork");
    for (const uint64_t size : {kKiB, kSize, kGiB}) {
      EXPECT_THAT(storage().Alloc(size), blames_the_fork);
      EXPECT_THAT(device_->Malloc(size, stream().handle), blames_the_fork);
    }
    EXPECT_THAT(CudaStorage::Create(), blames_the_fork);
    EXPECT_THAT(CudaStorage::Create(device_, nullptr), blames_the_fork);
    EXPECT_THAT(Launch(storage(), KernelsOf(0).fill, kShape,
                       {handle, kSize, PatternStart(0)}),
                blames_the_fork);
    EXPECT_THAT(pool().Preallocate(kGiB), blames_the_fork);
    pool().Trim().IgnoreError();
    EXPECT_OK(storage().Dealloc(handle.id));
    EXPECT_OK(storage().Flush());
    EXPECT_OK(device_->Free(pointer, stream().handle));
    storage_.reset();
    device_.reset();
    EXPECT_EQ(CallCount(), calls);
  });

  Verify(storage(), handle);
  EXPECT_OK(device_->Free(pointer, stream().handle));
}

}  // namespace
}  // namespace stowage::test
