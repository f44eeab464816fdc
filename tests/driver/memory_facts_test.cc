// What the library assumes of the driver's memory calls. Run on a GPU, these
// keep the fake honest.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kPage = 4 * kMiB;
constexpr uint64_t kReserved = 4096 * kGiB;
constexpr auto kLongLag = std::chrono::milliseconds(100);
constexpr CUmemLocation kDeviceZero = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemAllocationProp kOnDeviceZero = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kDeviceZero};

// Has a reservation, and a page that is not yet mapped.
class VirtualMemoryFacts : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    const OnDevice on_device(0);
    ASSERT_CUDA(RawDriver().MemAddressReserve(&base_, kReserved, 0, 0, 0));
    ASSERT_CUDA(RawDriver().MemCreate(&page_, kPage, &kOnDeviceZero, 0));
  }

  void TearDown() override {
    if (base_ != 0) {
      const OnDevice on_device(0);
      EXPECT_CUDA(RawDriver().MemRelease(page_));
      EXPECT_CUDA(RawDriver().MemAddressFree(base_, kReserved));
    }
    CudaTest::TearDown();
  }

  static void Map(CUdeviceptr address, CUmemGenericAllocationHandle page) {
    const OnDevice on_device(0);
    const CUmemAccessDesc access = {kDeviceZero,
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    EXPECT_CUDA(RawDriver().MemMap(address, kPage, 0, page, 0));
    EXPECT_CUDA(RawDriver().MemSetAccess(address, kPage, &access, 1));
  }

  static void Unmap(CUdeviceptr address, uint64_t size = kPage) {
    const OnDevice on_device(0);
    EXPECT_CUDA(RawDriver().MemUnmap(address, size));
  }

  // A page's whole life, at `address`.
  static void CreateMapAndRelease(CUdeviceptr address) {
    const OnDevice on_device(0);
    CUmemGenericAllocationHandle page = 0;
    ASSERT_CUDA(RawDriver().MemCreate(&page, kPage, &kOnDeviceZero, 0));
    Map(address, page);
    Unmap(address);
    EXPECT_CUDA(RawDriver().MemRelease(page));
  }

  CUdeviceptr base_ = 0;
  CUmemGenericAllocationHandle page_ = 0;
};

TEST_F(VirtualMemoryFacts, GranularityIsTwoMebibytes) {
  size_t granularity = 0;
  ASSERT_CUDA(RawDriver().MemGetAllocationGranularity(
      &granularity, &kOnDeviceZero, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  EXPECT_EQ(granularity, 2 * kMiB);
}

TEST_F(VirtualMemoryFacts, AHandleMapsWholeOrNotAtAll) {
  const OnDevice on_device(0);
  EXPECT_EQ(RawDriver().MemMap(base_, kPage / 2, 0, page_, 0),
            CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(RawDriver().MemMap(base_, kPage / 2, kPage / 2, page_, 0),
            CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(VirtualMemoryFacts, AWriteIsSeenThroughAnAliasAndOutlivesItsMapping) {
  const TestStream stream;
  const CUdeviceptr alias = base_ + kReserved - kPage;
  Map(base_, page_);
  Map(alias, page_);
  FillPattern(stream, base_, kPage, 1);
  EXPECT_EQ(CountWrongBytes(stream, alias, kPage, 1), 0);
  Unmap(base_);
  EXPECT_EQ(CountWrongBytes(stream, alias, kPage, 1), 0);
  Unmap(alias);
}

TEST_F(VirtualMemoryFacts, NeighbouringMappingsAreUsedAndUnmappedAsOne) {
  const TestStream stream;
  const OnDevice on_device(0);
  CUmemGenericAllocationHandle second = 0;
  ASSERT_CUDA(RawDriver().MemCreate(&second, kPage, &kOnDeviceZero, 0));
  Map(base_, page_);
  Map(base_ + kPage, second);
  EXPECT_CUDA(RawDriver().MemRelease(second));  // The mapping keeps it.
  FillPattern(stream, base_ + kPage / 2, kPage, 1);
  EXPECT_EQ(CountWrongBytes(stream, base_ + kPage, kPage / 2, 1, kPage / 2), 0);
  Unmap(base_, 2 * kPage);
}

TEST_F(VirtualMemoryFacts, NoCallWaitsForARunningKernel) {
  const TestStream stream;
  const Gate gate(stream);
  CreateMapAndRelease(base_);
  EXPECT_TRUE(IsBusy(stream));
}

TEST_F(VirtualMemoryFacts, NoCallRuinsACapture) {
  const TestStream stream;
  TestGraph graph(stream);
  CreateMapAndRelease(base_);
  EXPECT_CUDA(graph.End());
}

TEST_F(VirtualMemoryFacts, CreatingAPageNeedsNoContext) {
  CUmemGenericAllocationHandle page = 0;
  ASSERT_CUDA(RawDriver().MemCreate(&page, kPage, &kOnDeviceZero, 0));
  EXPECT_CUDA(RawDriver().MemRelease(page));
}

// The faults below would poison a real context, or pass unnoticed.

TEST_F(VirtualMemoryFacts, TheFakeReportsAnUnmapUnderWorkInFlight) {
  STOWAGE_REQUIRE_FAKE();
  const TestStream stream;
  fake::SetStalled(stream.handle, true);
  for (const bool mapped_again : {false, true}) {
    Map(base_, page_);
    FillPattern(stream, base_, kPage, 1);
    Unmap(base_);
    if (mapped_again) Map(base_, page_);
    Synchronize(stream);
    EXPECT_THAT(fake::TakeViolations(), ElementsAre(HasSubstr("in flight")));
  }
  Unmap(base_);
}

TEST_F(VirtualMemoryFacts, TheFakeReportsUseWithoutAccess) {
  STOWAGE_REQUIRE_FAKE();
  const TestStream stream;
  const TestStream peer(1);
  ASSERT_CUDA(RawDriver().MemMap(base_, kPage, 0, page_, 0));
  FillPattern(stream, base_, 1, 1);
  Synchronize(stream);
  EXPECT_THAT(fake::TakeViolations(), ElementsAre(HasSubstr("no access")));

  const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1},
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  ASSERT_CUDA(RawDriver().MemSetAccess(base_, kPage, &access, 1));
  FillPattern(peer, base_, kPage, 1);
  EXPECT_EQ(CountWrongBytes(peer, base_, kPage, 1), 0);
  Unmap(base_);
}

TEST_F(VirtualMemoryFacts, TheFakeChargesTheCardOnceForAPageWithAliases) {
  STOWAGE_REQUIRE_FAKE();
  Map(base_, page_);
  Map(base_ + kPage, page_);
  EXPECT_EQ(fake::MappingCount(), 2);
  EXPECT_EQ(fake::PhysicalBytes(0), kPage);
  fake::SetCardSize(0, 2 * kPage - 1);
  CUmemGenericAllocationHandle page = 0;
  EXPECT_EQ(RawDriver().MemCreate(&page, kPage, &kOnDeviceZero, 0),
            CUDA_ERROR_OUT_OF_MEMORY);
  Unmap(base_, 2 * kPage);
}

using MemoryFacts = CudaTest;

TEST_F(MemoryFacts, KernelsCopiesAndMemsetsAgreeWithTheHostOnEveryByte) {
  constexpr uint64_t kSize = 1000;
  const TestStream stream;
  const RawBuffer buffer(kSize);
  const CUdeviceptr address = buffer.address();
  const OnDevice on_device(0);
  std::vector<uint8_t> expected(kSize);
  for (uint64_t i = 0; i < kSize; ++i) {
    expected[i] = PatternByte(PatternStart(7) + i);
  }
  const std::vector<uint8_t> original = expected;

  FillPattern(stream, address, kSize, 7);
  CopyBytes(stream, address + 501, address + 3, 100);
  std::copy_n(&expected[3], 100, &expected[501]);
  ASSERT_CUDA(RawDriver().MemsetD8Async(address + 550, 0xAB, 9, stream.handle));
  std::fill_n(&expected[550], 9, 0xAB);
  ASSERT_CUDA(RawDriver().MemcpyHtoDAsync(address + 900, original.data(), 50,
                                          stream.handle));
  std::copy_n(original.begin(), 50, &expected[900]);

  std::vector<uint8_t> actual(kSize);
  ASSERT_CUDA(RawDriver().MemcpyDtoHAsync(actual.data(), address, kSize,
                                          stream.handle));
  EXPECT_EQ(actual, expected);
  uint64_t changed = 0;
  for (uint64_t i = 0; i < kSize; ++i) {
    changed += expected[i] != original[i] ? 1 : 0;
  }
  EXPECT_GT(changed, 100);
  EXPECT_EQ(CountWrongBytes(stream, address, kSize, 7), changed);
}

TEST_F(MemoryFacts, FreeingPlainOrPinnedMemoryWaitsForEveryKernel) {
  const TestStream stream;
  const OnDevice on_device(0);
  {
    const RawBuffer buffer(kPage);
    Lag(stream, kLongLag);
  }
  EXPECT_FALSE(IsBusy(stream));

  void* pinned = nullptr;
  ASSERT_CUDA(RawDriver().MemHostAlloc(&pinned, kPage, 0));
  Lag(stream, kLongLag);
  ASSERT_CUDA(RawDriver().MemFreeHost(pinned));
  EXPECT_FALSE(IsBusy(stream));
}

TEST_F(MemoryFacts, APlainAllocationOfNothingIsAnError) {
  const OnDevice on_device(0);
  CUdeviceptr address = 0;
  EXPECT_EQ(RawDriver().MemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
}

class PoolFacts : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    const OnDevice on_device(0);
    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kDeviceZero};
    ASSERT_CUDA(RawDriver().MemPoolCreate(&pool_, &properties));
  }

  void TearDown() override {
    if (pool_ != nullptr) {
      const OnDevice on_device(0);
      EXPECT_CUDA(RawDriver().MemPoolDestroy(pool_));
    }
    CudaTest::TearDown();
  }

  CUdeviceptr Allocate(StreamRef stream, uint64_t size) const {
    CUdeviceptr address = 0;
    EXPECT_CUDA(RawDriver().MemAllocFromPoolAsync(&address, size, pool_,
                                                  stream.handle));
    return address;
  }

  uint64_t Reserved() const {
    uint64_t bytes = 0;
    EXPECT_CUDA(RawDriver().MemPoolGetAttribute(
        pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
  }

  CUmemoryPool pool_ = nullptr;
};

TEST_F(PoolFacts, AnAllocationOfNothingIsNullAndCanBeFreed) {
  const TestStream stream;
  const OnDevice on_device(0);
  EXPECT_EQ(Allocate(stream, 0), 0);
  EXPECT_CUDA(RawDriver().MemFreeAsync(0, stream.handle));
}

TEST_F(PoolFacts, FreedMemoryStaysUpToTheThresholdUntilATrim) {
  const TestStream stream;
  const OnDevice on_device(0);
  for (uint64_t threshold : {uint64_t{0}, kGiB}) {
    ASSERT_CUDA(RawDriver().MemPoolSetAttribute(
        pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    const CUdeviceptr address = Allocate(stream, kPage);
    FillPattern(stream, address, kPage, 1);
    VerifyPattern(stream, address, kPage, 1);
    ASSERT_CUDA(RawDriver().MemFreeAsync(address, stream.handle));
    Synchronize(stream);
    EXPECT_EQ(Reserved() >= kPage, threshold > 0);
  }
  ASSERT_CUDA(RawDriver().MemPoolTrimTo(pool_, 0));
  EXPECT_EQ(Reserved(), 0);
}

TEST_F(PoolFacts, TheFakeReportsUseOutOfStreamOrder) {
  STOWAGE_REQUIRE_FAKE();
  const TestStream owner;
  const TestStream other;
  fake::SetStalled(owner.handle, true);
  const CUdeviceptr address = Allocate(owner, kPage);
  FillPattern(other, address, kPage, 1);
  Synchronize(other);
  EXPECT_THAT(fake::TakeViolations(), ElementsAre(HasSubstr("stream order")));

  ASSERT_CUDA(RawDriver().MemFreeAsync(address, owner.handle));
  FillPattern(owner, address, kPage, 1);
  Synchronize(owner);
  EXPECT_THAT(fake::TakeViolations(), ElementsAre(HasSubstr("freed")));
}

}  // namespace
}  // namespace stowage::test
