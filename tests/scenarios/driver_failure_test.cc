// Driver calls that fail, once or for good.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

using ::testing::AnyOf;
using enum ErrorKind;

constexpr uint64_t kBlock = 8 * kMiB;

// Uses most of the library, and takes every step again if it fails.
class RetryingJob {
 public:
  RetryingJob(CudaDevice::Backing backing, CUresult injected)
      : backing_(backing), injected_(injected) {}

  void Run(StreamRef first, StreamRef second) {
    Make(device_, [&] { return CudaDevice::Create(0, backing_); });
    Make(owner_, [&] { return CudaStorage::Create(device_, first.handle); });
    Make(reader_, [&] { return CudaStorage::Create(device_, second.handle); });
    Step([&] { return device_->pool().SetLimit(6 * kBlock); });
    Step([&] { return device_->pool().Preallocate(kBlock); });

    const StorageHandle small = Filled(1000);
    std::vector<StorageHandle> blocks(4);
    for (StorageHandle& block : blocks) block = Filled(kBlock);
    Check(*reader_, blocks[0]);
    Free(blocks[0]);
    Free(blocks[2]);
    const StorageHandle joined = Filled(3 * kBlock);
    Check(*owner_, joined);
    Free(joined);

    CUdeviceptr pointer = 0;
    Make(pointer, [&] { return device_->Malloc(2 * kBlock, second.handle); });
    if (!stuck_) FillPattern(second, pointer, 2 * kBlock, 0);
    Step([&] { return device_->Free(pointer, second.handle); });
    Step([&] { return device_->pool().Trim(); });
    for (const StorageHandle& handle : {small, blocks[1], blocks[3]}) {
      Check(*owner_, handle);
    }
  }

  int errors() const { return errors_; }

 private:
  void Step(absl::FunctionRef<absl::Status()> step) {
    if (stuck_) return;
    const absl::Status status = step();
    if (status.ok()) return;
    ++errors_;
    if (injected_ == CUDA_ERROR_OUT_OF_MEMORY) {
      EXPECT_THAT(status, FailsWith(kOutOfMemory));
    } else {
      EXPECT_THAT(status, FailsWith(kDriver, "CUDA_ERROR_UNKNOWN"));
    }
    const absl::Status retried = step();
    EXPECT_OK(retried) << "after " << status;
    stuck_ = !retried.ok();
  }

  template <typename T, typename Factory>
  void Make(T& made, Factory factory) {
    Step([&] {
      STOWAGE_ASSIGN_OR_RETURN(made, factory());
      return absl::OkStatus();
    });
  }

  StorageHandle Filled(uint64_t size) {
    StorageHandle handle;
    Make(handle, [&] { return owner_->Alloc(size); });
    live_bytes_ += size;
    Step([&] {
      EXPECT_EQ(device_->pool().statistics().live_bytes, live_bytes_);
      return Launch(*owner_, KernelsOf(0).fill, kShape,
                    {handle, size, PatternStart(handle.id.value)});
    });
    return handle;
  }

  void Check(CudaStorage& storage, const StorageHandle& handle) {
    Step([&] {
      return Launch(storage, KernelsOf(0).verify, kShape,
                    {handle, handle.size, PatternStart(handle.id.value),
                     KernelsOf(0).wrong_bytes});
    });
  }

  void Free(const StorageHandle& handle) {
    Step([&] { return owner_->Dealloc(handle.id); });
    Step([&] { return owner_->Flush(); });
    live_bytes_ -= handle.size;
  }

  const CudaDevice::Backing backing_;
  const CUresult injected_;
  std::shared_ptr<CudaDevice> device_;
  std::unique_ptr<CudaStorage> owner_;
  std::unique_ptr<CudaStorage> reader_;
  uint64_t live_bytes_ = 0;
  int errors_ = 0;
  bool stuck_ = false;
};

void FailEachCallInTurn(CudaDevice::Backing backing, CUresult error) {
  const TestStream first;
  const TestStream second;
  int errors = 0;
  for (int64_t n = 1; !::testing::Test::HasFailure(); ++n) {
    SCOPED_TRACE("call " + std::to_string(n));
    const DriverUsage before = CurrentUsage();
    std::optional<RetryingJob> job(std::in_place, backing, error);
    FailNthCall(n, error);
    job->Run(first, second);
    const std::optional<DriverCall> victim = StopFailing();
    SCOPED_TRACE(::testing::PrintToString(victim));
    EXPECT_LE(job->errors(), victim ? 1 : 0);
    errors += job->errors();
    job.reset();
    EXPECT_EQ(CurrentUsage(), before);
    EXPECT_EQ(CurrentContext(), nullptr);
    ExpectNoFaults();
    if (!victim) break;
  }
  EXPECT_GT(errors, 0);
}

TEST_P(StorageScenario, AnyDriverCallMayFailWithoutALeakOrALostByte) {
  FailEachCallInTurn(GetParam(), CUDA_ERROR_UNKNOWN);
}

TEST_P(StorageScenario, AnyDriverCallMayRunOutOfMemoryWithoutALeakOrALostByte) {
  FailEachCallInTurn(GetParam(), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_P(StorageScenario, AFailureInDestructionNeverUnmapsUnderAKernel) {
  STOWAGE_REQUIRE_FAKE();
  // What the driver refused to take back stays taken, hence a new process.
  ExpectPassesInNewProcess([&] {
    int64_t n = 0;
    do {
      ASSERT_OK_AND_ASSIGN(auto device, CudaDevice::Create(0, GetParam()));
      ASSERT_OK_AND_ASSIGN(
          auto doomed, CudaStorage::Create(std::move(device), stream().handle));
      Lag(stream(), kLongLag);
      Verify(*doomed, NewFilled(*doomed, kBlock));
      FailNthCall(++n, CUDA_ERROR_UNKNOWN);
      doomed.reset();
      SCOPED_TRACE("call " + std::to_string(n));
      ExpectNoFaults();
    } while (StopFailing());
    EXPECT_GT(n, 1);
  });
}

TEST_P(StorageScenario, AKernelsFaultIsReportedByNameAndDestructorsReturn) {
  ExpectPassesInNewProcess([&] {
    const TestStream second;
    ASSERT_OK_AND_ASSIGN(auto reader,
                         CudaStorage::Create(device_, second.handle));
    const StorageHandle live = NewFilled(storage(), kBlock);
    const StorageHandle borrowed = NewFilled(storage(), kBlock);
    Verify(*reader, borrowed);
    Trap(stream());
    const char* name = nullptr;
    const CUresult fault = RawDriver().StreamSynchronize(stream().handle);
    ASSERT_NE(fault, CUDA_SUCCESS);
    ASSERT_CUDA(RawDriver().GetErrorName(fault, &name));

    const auto names_the_fault = FailsWith(kDriver, name);
    EXPECT_THAT(Launch(storage(), KernelsOf(0).fill, kShape,
                       {live, kBlock, PatternStart(0)}),
                names_the_fault);
    EXPECT_THAT(pool().Trim(), names_the_fault);
    // Whether these hear of the fault is up to the driver.
    const auto works_or_names_it = AnyOf(FailsWith(kNone), names_the_fault);
    EXPECT_THAT(storage().Alloc(kGiB), works_or_names_it);
    EXPECT_THAT(device_->Malloc(kGiB, second.handle), works_or_names_it);
    EXPECT_THAT(storage().Dealloc(borrowed.id), works_or_names_it);
    EXPECT_THAT(storage().Flush(), works_or_names_it);
    EXPECT_THAT(reader->Flush(), works_or_names_it);

    storage_.reset();
    reader.reset();
    device_.reset();
  });
}

}  // namespace
}  // namespace stowage::test
