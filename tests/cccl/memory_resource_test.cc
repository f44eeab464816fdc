// The resource against CUDA 13.0's CCCL, with no toolkit. On a GPU,
// integrations/cccl/example.cu runs it under Thrust and RMM.

#include "stowage/integrations/cccl/memory_resource.h"

#include <chrono>
#include <cstdint>

#include "stowage/tests/support/cuda_test.h"

// The calls of the CUDA runtime that the header makes.
// NOLINTBEGIN(readability-identifier-naming)
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t /*error*/) { return "an error"; }
// NOLINTEND(readability-identifier-naming)

namespace stowage::test {
namespace {

using cuda::mr::device_accessible;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Resource = CudaTest;

static_assert(cuda::mr::async_resource_with<MemoryResource, device_accessible>);
static_assert(!cuda::has_property<MemoryResource, cuda::mr::host_accessible>);

constexpr uint64_t kSize = 8 * kMiB;
constexpr auto kLag = std::chrono::milliseconds(100);

CUdeviceptr AddressOf(void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

TEST_F(Resource, BothSpellingsReuseInStreamOrderWithoutAWait) {
  MemoryResource resource;
  cuda::mr::async_resource_ref<device_accessible> erased(resource);
  const TestStream stream;
  const Gate gate(stream);
  void* first = erased.allocate_async(kSize, 16, stream.handle);
  FillPattern(stream, AddressOf(first), kSize, 1);
  resource.deallocate(stream.handle, first, kSize);
  void* second = resource.allocate(stream.handle, kSize);
  EXPECT_EQ(second, first);
  erased.deallocate_async(second, kSize, 16, stream.handle);
}

TEST_F(Resource, BlockingCallsAreSafeOnEveryStreamOfTheirDevice) {
  const int device = DeviceCount() - 1;
  const MemoryResource resource(device);
  const StreamRef legacy{nullptr, device};
  const TestStream other(device);
  void* earlier = resource.allocate(legacy.handle, kSize);
  Lag(legacy, kLag);
  FillPattern(legacy, AddressOf(earlier), kSize, 1);
  resource.deallocate(legacy.handle, earlier, kSize);

  void* pointer = resource.allocate_sync(kSize);
  FillPattern(other, AddressOf(pointer), kSize, 2);
  Synchronize(other);
  Synchronize(legacy);
  Lag(other, kLag);
  VerifyPattern(other, AddressOf(pointer), kSize, 2);
  resource.deallocate_sync(pointer, kSize);
  EXPECT_FALSE(IsBusy(other));
}

TEST_F(Resource, BlockingCallsLeaveACaptureIntact) {
  const MemoryResource resource;
  const TestStream blocking(0, CU_STREAM_DEFAULT);
  TestGraph graph(blocking);
  resource.deallocate_sync(resource.allocate_sync(kSize), kSize);
  EXPECT_EQ(graph.End(), CUDA_SUCCESS);
}

TEST_F(Resource, FailuresNameTheirCause) {
  const MemoryResource resource;
  EXPECT_EQ(resource.allocate(0), nullptr);
  EXPECT_THAT([&] { return resource.allocate(uint64_t{1} << 50); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("can never fit")));
  EXPECT_THAT([&] { return resource.allocate(1, 512); },
              ThrowsMessage<AllocationError>(HasSubstr("alignment 512")));
  int not_ours = 0;
  ::testing::internal::CaptureStderr();
  resource.deallocate(&not_ours, sizeof(not_ours));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("not a live allocation"));
}

TEST_F(Resource, IsEqualByDevice) {
  EXPECT_EQ(MemoryResource(), MemoryResource(0));
  EXPECT_NE(MemoryResource(), MemoryResource(1));
}

}  // namespace
}  // namespace stowage::test
