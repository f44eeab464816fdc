// Whatever moves or returns memory while a kernel is still using it.

#include <cstdint>
#include <vector>

#include "stowage/tests/scenarios/storage_scenario.h"

namespace stowage::test {
namespace {

constexpr uint64_t kBlock = 32 * kMiB;

// Leaves a check of every second block queued, and frees those blocks.
std::vector<StorageHandle> PunchHoles(
    CudaStorage& storage, const std::vector<StorageHandle>& blocks) {
  std::vector<StorageHandle> kept;
  for (size_t i = 0; i < blocks.size(); i += 2) {
    Verify(storage, blocks[i]);
    Release(storage, blocks[i]);
    kept.push_back(blocks[i + 1]);
  }
  return kept;
}

std::vector<StorageHandle> NewBlocks(CudaStorage& storage) {
  std::vector<StorageHandle> blocks(8);
  for (StorageHandle& block : blocks) block = NewFilled(storage, kBlock);
  return blocks;
}

TEST_P(StorageScenario, RemappingUnderARunningKernelNeitherWaitsNorUnmaps) {
  if (!OnVirtualMemory()) GTEST_SKIP() << "the fallback does not remap";
  const std::vector<StorageHandle> blocks = NewBlocks(storage());
  const Gate gate(stream());
  const std::vector<StorageHandle> kept = PunchHoles(storage(), blocks);
  // Each size needs another window, so pages move again and again.
  for (const uint64_t count : {4, 2, 3, 1, 4}) {
    const StorageHandle joined = NewFilled(storage(), count * kBlock);
    Verify(storage(), joined);
    Release(storage(), joined);
  }
  for (const StorageHandle& handle : kept) Verify(storage(), handle);
  EXPECT_GT(pool().statistics().remaps, 0);
  EXPECT_TRUE(IsBusy(stream()));
}

TEST_P(StorageScenario, ATrimUnderARunningKernelWaitsForIt) {
  const std::vector<StorageHandle> blocks = NewBlocks(storage());
  Lag(stream(), kLongLag);
  const std::vector<StorageHandle> kept = PunchHoles(storage(), blocks);
  const StorageHandle joined = NewFilled(storage(), 3 * kBlock);
  ASSERT_OK(pool().Trim());
  Verify(storage(), joined);

  Lag(stream(), kLongLag);
  for (const StorageHandle& handle : kept) {
    Verify(storage(), handle);
    Release(storage(), handle);
  }
  Release(storage(), joined);
  ASSERT_OK(pool().Trim());
  EXPECT_EQ(pool().statistics().held_bytes, 0);
  EXPECT_EQ(CurrentUsage().mapped_bytes, 0);
}

TEST_P(StorageScenario, DestroyingThePoolUnderARunningKernelWaitsForIt) {
  const std::vector<StorageHandle> blocks = NewBlocks(storage());
  Lag(stream(), kLongLag);
  const std::vector<StorageHandle> kept = PunchHoles(storage(), blocks);
  for (const StorageHandle& handle : kept) Verify(storage(), handle);
  ASSERT_OK(storage().Dealloc(kept[0].id));
  storage_.reset();
  device_.reset();
  ExpectNoFaults();
}

TEST_P(StorageScenario, ADestroyedStoragesMemoryIsNotReusedUnderItsKernel) {
  const TestStream other_stream;
  ASSERT_OK_AND_ASSIGN(const auto other,
                       CudaStorage::Create(device_, other_stream.handle));
  ASSERT_OK(pool().SetLimit(kBlock));
  const StorageHandle handle = NewFilled(storage(), kBlock);
  Synchronize(stream());
  Lag(stream(), kLongLag);
  Verify(storage(), handle);
  storage_.reset();
  Verify(*other, NewFilled(*other, kBlock));
  Synchronize(other_stream);
  ExpectNoFaults();
}

TEST_P(StorageScenario, APoolThatGoesUnderAPointersKernelWaitsForIt) {
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       device_->Malloc(kBlock, stream().handle));
  storage_.reset();
  Lag(stream(), kLongLag);
  FillPattern(stream(), pointer, kBlock, 1);
  VerifyPattern(stream(), pointer, kBlock, 1);
  ASSERT_OK(device_->Free(pointer, stream().handle));
  device_.reset();
  ExpectNoFaults();
}

}  // namespace
}  // namespace stowage::test
