#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "stowage/runtime/tracking/scope.h"
#include "stowage/tests/reshaping/reshaping_scenario.h"

namespace stowage::test {
namespace {

using enum ErrorKind;

// Allocates `count` buffers of log-uniform size, and frees nine in ten.
std::vector<StorageHandle> Scatter(CudaStorage& storage, int count,
                                   uint64_t largest, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> exponent(12, std::log2(largest));
  std::vector<StorageHandle> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i) {
    all.push_back(*storage.Alloc(std::llround(std::exp2(exponent(random)))));
  }
  std::vector<StorageHandle> kept;
  for (const StorageHandle& handle : all) {
    if (random() % 10 == 0) {
      Fill(storage, kept.emplace_back(handle));
    } else {
      Release(storage, handle);
    }
  }
  return kept;
}

void VerifyAll(CudaStorage& storage, const std::vector<StorageHandle>& all) {
  for (const StorageHandle& handle : all) Verify(storage, handle);
}

TEST_P(StorageScenario, CompactLeavesLittleMoreThanTheLiveBytes) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  for (const uint64_t largest : {kMiB, 4 * kMiB}) {
    const auto kept = Scatter(storage(), 10000, largest, largest);
    const Statistics before = pool().statistics();
    ASSERT_OK(storage().Compact());
    const Statistics after = pool().statistics();
    EXPECT_EQ(after.live_bytes, before.live_bytes);
    EXPECT_EQ(after.allocations, before.allocations);
    EXPECT_LE(after.held_bytes, after.live_bytes + after.live_bytes / 10);
    VerifyAll(storage(), kept);
    for (const StorageHandle& handle : kept) Release(storage(), handle);
    ASSERT_OK(pool().Trim());
    EXPECT_EQ(pool().statistics().held_bytes, 0);
  }
}

TEST_P(StorageScenario, CompactNeedsNoSpareMemoryAndCanRunInTheHandler) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const auto kept = Scatter(storage(), 1000, 256 * kKiB, 1);
  const uint64_t held = pool().statistics().held_bytes;
  ASSERT_OK(pool().SetLimit(held));
  EXPECT_THAT(storage().Alloc(held / 2), FailsWith(kOutOfMemory));
  bool tried = false;
  pool().SetOutOfMemoryHandler([&](uint64_t) {
    return !std::exchange(tried, true) && storage().Compact().ok();
  });
  Verify(storage(), NewFilled(storage(), held / 2));
  VerifyAll(storage(), kept);
}

TEST_P(StorageScenario, CompactMovesNothingThatOthersKnowTheAddressOf) {
  const TestStream other;
  ASSERT_OK_AND_ASSIGN(auto reader, CudaStorage::Create(device_, other.handle));
  std::vector<StorageHandle> movable;
  const auto amid_holes = [&](auto allocate) {
    for (const auto& handle : Scatter(storage(), 300, kMiB, movable.size())) {
      movable.push_back(handle);
    }
    return allocate();
  };
  const auto handle = [&] { return NewFilled(storage(), kKiB); };
  const StorageHandle borrowed = amid_holes(handle);
  const StorageHandle captured = amid_holes(handle);
  const StorageHandle kept = amid_holes(handle);
  const UniqueBuffer owned =
      amid_holes([&] { return *storage().AllocBuffer(kKiB); });
  const CUdeviceptr pointer =
      amid_holes([&] { return *device_->Malloc(kKiB, stream().handle); });
  FillPattern(stream(), pointer, kKiB, 7);
  const uint64_t borrowed_at = AddressOf(*reader, borrowed);
  const uint64_t kept_at = AddressOf(storage(), kept);
  const uint64_t captured_at = AddressOf(storage(), captured);
  ASSERT_OK(storage().KeepInPlace(kept.id));
  TestGraph graph(stream());
  ASSERT_OK(storage().KernelArguments({captured}));
  Verify(storage(), captured);
  EXPECT_THAT(storage().Compact(), FailsWith(kCapturing));
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);

  ASSERT_OK(storage().Compact());
  EXPECT_EQ(AddressOf(storage(), borrowed), borrowed_at);
  EXPECT_EQ(AddressOf(storage(), kept), kept_at);
  EXPECT_EQ(AddressOf(storage(), captured), captured_at);
  EXPECT_EQ(AddressOf(storage(), owned.handle()), owned.region().address);
  VerifyPattern(stream(), pointer, kKiB, 7);
  graph.Launch(stream());
  VerifyAll(storage(), movable);
  Synchronize(stream());
}

TEST_P(StorageScenario, BindingsFromBeforeACompactAreStale) {
  const StorageHandle handle = NewFilled(storage(), kKiB);
  ASSERT_OK_AND_ASSIGN(const StorageResource before, storage().Get(handle));
  ASSERT_OK(storage().Compact());
  EXPECT_THAT(storage().KernelArguments({before}),
              FailsWith(kStaleBinding, "compacted"));
  EXPECT_OK(storage().KernelArguments({handle}));
}

TEST_P(StorageScenario, AFailedCopyLeavesEveryBufferIntact) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const MemoryScope scope(pool(), "scattered", nullptr);
  const auto kept = Scatter(storage(), 2000, kMiB, 2);
  FailNthCall(20, CUDA_ERROR_UNKNOWN, DriverCall::kMemcpyDtoDAsync);
  EXPECT_THAT(storage().Compact(), FailsWith(kDriver));
  VerifyAll(storage(), kept);
  ASSERT_OK(storage().Compact());
  VerifyAll(storage(), kept);
  for (const StorageHandle& handle : kept) {
    ASSERT_EQ(LabelOf(pool(), AddressOf(storage(), handle)), "scattered");
  }
}

TEST_P(StorageScenario, CompactOfAPackedPoolCopiesNothing) {
  for (int i = 0; i < 100; ++i) NewFilled(storage(), 300 * kKiB);
  const int64_t copies = CallCount(DriverCall::kMemcpyDtoDAsync);
  ASSERT_OK(storage().Compact());
  EXPECT_EQ(CallCount(DriverCall::kMemcpyDtoDAsync), copies);
}

}  // namespace
}  // namespace stowage::test
