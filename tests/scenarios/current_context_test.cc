// The library works whatever context its caller has, and leaves it in place.

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 24 * kMiB;

// Makes every public call for `stream`, and checks the context after each.
void UseEveryCall(CudaDevice::Backing backing, StreamRef stream) {
  CUcontext callers = CurrentContext();
  const auto checked = [&](auto result) {
    EXPECT_EQ(CurrentContext(), callers);
    return result;
  };
  const TestKernels& kernels = KernelsOf(stream.device);
  const TestStream second(stream.device);
  ASSERT_OK_AND_ASSIGN(auto device,
                       checked(CudaDevice::Create(stream.device, backing)));
  ASSERT_OK_AND_ASSIGN(auto owner,
                       checked(CudaStorage::Create(device, stream.handle)));
  ASSERT_OK_AND_ASSIGN(auto reader,
                       checked(CudaStorage::Create(device, second.handle)));
  ASSERT_OK(checked(device->pool().Preallocate(kSize)));
  ASSERT_OK(checked(device->pool().SetLimit(3 * kSize)));

  ASSERT_OK_AND_ASSIGN(const StorageHandle handle,
                       checked(owner->Alloc(kSize)));
  ASSERT_OK(checked(owner->Get(handle)));
  ASSERT_OK(checked(owner->KernelArguments({handle})));
  // Work on another device's default stream would overtake the lag.
  Lag(stream, kLongLag / 5);
  ASSERT_OK(checked(
      Launch(*owner, kernels.fill, kShape, {handle, kSize, PatternStart(1)})));
  ASSERT_OK(
      checked(Launch(*reader, kernels.verify, kShape,
                     {handle, kSize, PatternStart(1), kernels.wrong_bytes})));
  ASSERT_OK(checked(owner->Get(handle)));
  EXPECT_THAT(checked(owner->Alloc(3 * kSize)),
              FailsWith(ErrorKind::kOutOfMemory));
  ASSERT_OK(checked(owner->Dealloc(handle.id)));
  ASSERT_OK(checked(owner->Flush()));

  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       checked(device->Malloc(kSize, stream.handle)));
  FillPattern(stream, pointer, kSize, 2);
  VerifyPattern(stream, pointer, kSize, 2);
  ASSERT_OK(checked(device->RecordStream(pointer, second.handle)));
  ASSERT_OK(checked(device->Free(pointer, stream.handle)));
  ASSERT_OK(checked(device->pool().Trim()));
  EXPECT_EQ(checked(device->pool().statistics()).held_bytes, 0);

  ASSERT_OK(checked(owner->Alloc(kSize)));
  owner.reset();
  reader.reset();
  device.reset();
  EXPECT_EQ(CurrentContext(), callers);
}

void UseEveryCallOnEachKindOfStream(CudaDevice::Backing backing, int device) {
  const TestStream created(device);
  for (CUstream stream : {created.handle, CUstream{nullptr}, CU_STREAM_LEGACY,
                          CU_STREAM_PER_THREAD}) {
    SCOPED_TRACE(::testing::PrintToString(stream));
    UseEveryCall(backing, {stream, device});
    ExpectNoFaults();
  }
}

TEST_P(StorageScenario, EveryCallWorksWithNoCurrentContext) {
  ASSERT_EQ(CurrentContext(), nullptr);
  UseEveryCallOnEachKindOfStream(GetParam(), 0);
}

TEST_P(StorageScenario, EveryCallWorksWithItsOwnContextCurrent) {
  const OnDevice on_device(0);
  UseEveryCallOnEachKindOfStream(GetParam(), 0);
}

TEST_P(StorageScenario, EveryCallWorksWithAnotherDevicesContextCurrent) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  for (const int device : {0, 1}) {
    const OnDevice on_the_other(1 - device);
    UseEveryCallOnEachKindOfStream(GetParam(), device);
  }
}

using DeviceChoice = CudaTest;

TEST_F(DeviceChoice, ABadDeviceNumberIsAClearError) {
  for (const int device : {-1, DeviceCount()}) {
    const auto names_it = FailsWith(ErrorKind::kInvalidArgument,
                                    "device " + std::to_string(device));
    EXPECT_THAT(CudaDevice::Get(device), names_it);
    EXPECT_THAT(CudaDevice::Create(device), names_it);
    EXPECT_THAT(CudaStorage::Create(device), names_it);
  }
}

TEST_F(DeviceChoice, AStreamOfAnotherDeviceIsRefused) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  const TestStream stream(1);
  ASSERT_OK_AND_ASSIGN(const auto device, CudaDevice::Create(0));
  EXPECT_THAT(CudaStorage::Create(device, stream.handle),
              FailsWith(ErrorKind::kInvalidArgument, "stream"));
}

TEST_F(DeviceChoice, ADeviceWithoutVirtualMemoryRunsOnTheDriversPool) {
  ASSERT_OK_AND_ASSIGN(auto device, CudaDevice::Create(0));
  EXPECT_EQ(device->backing(), CudaDevice::Backing::kVirtualMemory);

  HideVirtualMemory(true);
  EXPECT_FALSE(CudaDevice::Create(0, CudaDevice::Backing::kVirtualMemory).ok());
  ASSERT_OK_AND_ASSIGN(device, CudaDevice::Create(0));
  EXPECT_EQ(device->backing(), CudaDevice::Backing::kDriverPool);
  ASSERT_OK_AND_ASSIGN(const auto storage,
                       CudaStorage::Create(device, nullptr));
  Verify(*storage, NewFilled(*storage, kSize));
}

}  // namespace
}  // namespace stowage::test
