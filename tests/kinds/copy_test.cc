// Copies between every pair of kinds, and the life of pinned and registered
// memory under work in flight.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/buffer/buffer_arena.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/kinds/host_bytes.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

using Type = StorageKind::Type;
using enum StorageKind::Type;

class KindsTest : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    stream_ = std::make_unique<TestStream>();
    CUstream handle = stream_->handle;
    ASSERT_OK_AND_ASSIGN(const auto device, CudaDevice::Create(0));
    storages_.push_back(*SystemStorage::Create());
    storages_.push_back(*PinnedStorage::CreateOnNewPool(0, handle));
    storages_.push_back(*CudaStorage::Create(device, handle));
    storages_.push_back(*DiskStorage::Create(::testing::TempDir()));
    ASSERT_OK_AND_ASSIGN(copier_, Copier::Create(0, handle));
  }

  Storage& storage(Type type) { return *storages_[static_cast<size_t>(type)]; }
  Buffer New(Type type, uint64_t size) {
    return *storage(type).AllocBuffer(size);
  }
  Buffer NewWith(Type type, const HostBytes& bytes) {
    Buffer buffer = New(type, bytes.size());
    EXPECT_OK(copier_->Copy(buffer, ViewOf(bytes)));
    return buffer;
  }
  HostBytes Read(const Buffer& buffer) {
    HostBytes bytes(buffer.size());
    EXPECT_OK(copier_->Copy(ViewOf(bytes), buffer));
    return bytes;
  }

  std::unique_ptr<TestStream> stream_;
  std::vector<std::unique_ptr<Storage>> storages_;
  std::unique_ptr<Copier> copier_;
};

class PairTest : public KindsTest,
                 public ::testing::WithParamInterface<std::tuple<Type, Type>> {
};

TEST_P(PairTest, CopiesAreByteExactAtOddOffsetsAndSizes) {
  constexpr uint64_t kWide = 2 * kMiB + 4099;
  const auto [to_type, from_type] = GetParam();
  for (const Rows rows :
       {Rows{0, 1}, Rows{1, 1}, Rows{4097, 1}, Rows{2 * kMiB - 1, 1},
        Rows{9 * kMiB + 13, 1}, Rows{7, 33, 13, 9}, Rows{1001, 5, 1001, 1003},
        Rows{70001, 125, 70003, 70101}, Rows{kWide, 4, kWide + 1, kWide + 7}}) {
    SCOPED_TRACE(::testing::Message() << rows.width << " x " << rows.height);
    const uint64_t to_size = (rows.height - 1) * rows.to_pitch + rows.width;
    const uint64_t from_size = (rows.height - 1) * rows.from_pitch + rows.width;
    const HostBytes source = RandomBytes(from_size + 4101, rows.width);
    HostBytes expected(to_size + 11, 0x5a);
    const Buffer from = NewWith(from_type, source);
    const Buffer to = New(to_type, expected.size());
    ASSERT_OK(copier_->Fill(to, 0x5a));
    ASSERT_OK(
        copier_->Copy(*to.Slice(3, to_size), *from.Slice(4099, from_size),
                      rows.height > 1 ? std::optional(rows) : std::nullopt));
    for (uint64_t row = 0; row < rows.height; ++row) {
      std::copy_n(&source[4099 + row * rows.from_pitch], rows.width,
                  &expected[3 + row * rows.to_pitch]);
    }
    EXPECT_EQ(FirstDifference(Read(to), expected), -1);
  }
}

const auto kTypes = ::testing::Values(kSystem, kPinned, kDevice, kDisk);
INSTANTIATE_TEST_SUITE_P(Kinds, PairTest, ::testing::Combine(kTypes, kTypes));

TEST_F(KindsTest, EveryKindDescribesItsRegions) {
  for (const Type type : {kSystem, kPinned, kDevice, kDisk}) {
    const Region region = New(type, 100).region();
    EXPECT_EQ(region.size, 100);
    EXPECT_EQ(region.kind, storage(type).kind());
    EXPECT_EQ(region.kind.type, type);
    EXPECT_EQ(region.context, region.kind.gpu_reachable()
                                  ? (*Context::Get(0))->handle()
                                  : nullptr);
  }
}

TEST_F(KindsTest, PinnedMemoryCostsWhatWasAskedFor) {
  const uint64_t size = OnRealGpu() ? 10 * kGiB : 80 * kMiB;
  New(kPinned, size);
  EXPECT_EQ(storage(kPinned).pool().statistics().held_bytes, size);
}

// Why a pinned buffer lies within one page.
TEST_F(KindsTest, TheDriverRefusesACopyThatSpansTwoRegistrations) {
  const Context& context = **Context::Get(0);
  const Driver& driver = context.driver();
  const ScopedContext current(context);
  const Buffer device = New(kDevice, 8192);
  const HostBytes bytes(12 * kKiB);
  char* first =
      Region{(ViewOf(bytes).region().address + 4095) & ~4095}.as<char>();
  for (char* page : {first, first + 4096}) {
    ASSERT_EQ(driver.MemHostRegister(page, 4096, 0), CUDA_SUCCESS);
  }
  EXPECT_EQ(driver.MemcpyHtoDAsync(device.region().address, first, 8192,
                                   stream_->handle),
            CUDA_ERROR_INVALID_VALUE);
  for (char* page : {first, first + 4096}) {
    EXPECT_EQ(driver.MemHostUnregister(page), CUDA_SUCCESS);
  }
}

TEST_F(KindsTest, WriteCombinedMemoryIsMadeOnlyOnRequest) {
  const int64_t before = CallCount(DriverCall::kMemHostAlloc);
  New(kPinned, kMiB);
  EXPECT_EQ(CallCount(DriverCall::kMemHostAlloc), before);
  ASSERT_OK_AND_ASSIGN(const Buffer combined, AllocWriteCombined(0, 5000));
  const HostBytes bytes = RandomBytes(5000, 1);
  const Buffer device = New(kDevice, 5000);
  ASSERT_OK(copier_->Copy(combined, ViewOf(bytes)));
  ASSERT_OK(copier_->Copy(device, combined));
  EXPECT_EQ(Read(device), bytes);
}

TEST_F(KindsTest, APinnedHandleFreedUnderWorkIsNotReusedEarly) {
  Storage& pinned = storage(kPinned);
  // Growing under a gate could wait for it.
  ASSERT_OK(pinned.pool().Preallocate(128 * kMiB));
  ASSERT_OK(pinned.pool().SetLimit(128 * kMiB));
  const int64_t waits = HostWaitCount();
  const Gate gate(*stream_);
  for (uint64_t round = 0; round < 600; ++round) {
    ASSERT_OK_AND_ASSIGN(const StorageHandle handle,
                         pinned.Alloc(round % 50 == 0 ? 2 * kMiB : 512));
    ASSERT_OK_AND_ASSIGN(const StorageResource resource, pinned.Get(handle));
    for (uint64_t i = 0; i < 512; ++i) {
      resource.as<uint8_t>()[i] = PatternByte(PatternStart(round) + i);
    }
    VerifyPattern(*stream_, resource.pointer, 512, round);
    ASSERT_OK(pinned.Dealloc(handle.id));
    ASSERT_OK(pinned.Flush());
  }
  EXPECT_EQ(HostWaitCount(), waits);
}

TEST_F(KindsTest, AFullPinnedPoolWaitsForTheCopyAndNotJustItsStream) {
  ASSERT_OK(storage(kPinned).pool().SetLimit(4 * kMiB));
  const HostBytes bytes = RandomBytes(4 * kMiB, 1);
  const Buffer device = New(kDevice, bytes.size());
  Buffer pinned = NewWith(kPinned, bytes);
  Lag(*stream_, std::chrono::milliseconds(50));
  ASSERT_OK(copier_->Copy(device, std::exchange(pinned, {})));
  ASSERT_OK(FillOnHost(New(kPinned, bytes.size()), 0));
  EXPECT_EQ(FirstDifference(Read(device), bytes), -1);
}

TEST_F(KindsTest, BothEndsOfACopyOnAnotherStreamStayAliveUntilItIsDone) {
  const TestStream side;
  ASSERT_OK_AND_ASSIGN(const auto copier, Copier::Create(0, side.handle));
  const HostBytes bytes = RandomBytes(4096, 1);
  ASSERT_OK_AND_ASSIGN(const BufferArena arena,
                       BufferArena::Create(New(kPinned, 4096)));
  const Buffer result = New(kDevice, 4096);
  Buffer first = NewWith(kPinned, bytes);
  Buffer second = New(kDevice, 4096);
  Buffer third = *arena.Alloc(4096);
  {
    const Gate gate(side);
    ASSERT_OK(copier->Copy(second, std::exchange(first, {})));
    ASSERT_OK(copier->Copy(third, std::exchange(second, {})));
    ASSERT_OK(copier->Copy(result, std::exchange(third, {})));
    EXPECT_EQ(arena.free_bytes(), 0);
    for (const Type type : {kPinned, kDevice}) {
      EXPECT_EQ(storage(type).pool().statistics().pending_bytes, 4096);
    }
  }
  ASSERT_OK(copier->Wait());
  EXPECT_EQ(arena.free_bytes(), 4096);
  EXPECT_EQ(Read(result), bytes);
}

TEST_F(KindsTest, ACopyWaitsForTheStreamsOfItsEnds) {
  for (CUstream handle : {CUstream{nullptr}, CU_STREAM_PER_THREAD}) {
    ASSERT_OK_AND_ASSIGN(const auto copier, Copier::Create(0, handle));
    const Buffer device = New(kDevice, 100);
    const HostBytes bytes(100);
    Lag(*stream_, std::chrono::milliseconds(20));
    ASSERT_OK(copier_->Fill(device, 7));
    ASSERT_OK(copier->Copy(ViewOf(bytes), device));
    EXPECT_EQ(bytes, HostBytes(100, 7));
    ASSERT_OK(copier_->Fill(device, 0));
  }
}

TEST_F(KindsTest, ABufferFromACaptureIsStillItsStoragesToWaitFor) {
  TestGraph graph(*stream_);
  const Buffer device = New(kDevice, 100);
  FillPattern(*stream_, device.region().address, 100, 1);
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);
  const TestStream side;
  ASSERT_OK_AND_ASSIGN(const auto copier, Copier::Create(0, side.handle));
  const auto replay_late = [&] {
    Lag(*stream_, std::chrono::milliseconds(50));
    graph.Launch(*stream_);
  };
  const HostBytes bytes(100);
  replay_late();
  ASSERT_OK(copier->Copy(ViewOf(bytes), device));
  EXPECT_EQ(bytes, Read(device));
  replay_late();
  ASSERT_OK(WaitForStorageOf(device));
  EXPECT_FALSE(IsBusy(*stream_));
}

TEST_F(KindsTest, ACopyIsRefusedInACaptureWhichKeepsABufferFreedInIt) {
  Buffer device = New(kDevice, 100);
  TestGraph graph(*stream_);
  EXPECT_THAT(copier_->Fill(device, 1), FailsWith(ErrorKind::kCapturing));
  FillPattern(*stream_, device.region().address, 100, 1);
  device = {};
  EXPECT_EQ(graph.End(), CUDA_SUCCESS);
  EXPECT_EQ(storage(kDevice).pool().statistics().pending_bytes, 100);
}

TEST_F(KindsTest, AGraphKeepsPinnedMemoryThatIsFreedInItsCapture) {
  MemoryPool& pool = storage(kPinned).pool();
  ASSERT_OK_AND_ASSIGN(auto ending,
                       static_cast<PinnedStorage&>(storage(kPinned))
                           .CreateSibling(stream_->handle));
  const auto resolve = [](Storage& storage) {
    return *storage.Get(*storage.Alloc(512));
  };
  Buffer buffer = New(kPinned, 512);
  const StorageResource by_handle = resolve(storage(kPinned));
  const std::array<uint64_t, 3> addresses{
      buffer.region().address, by_handle.pointer, resolve(*ending).pointer};
  for (const uint64_t address : addresses)
    FillPattern(*stream_, address, 512, address);
  {
    TestGraph graph(*stream_);
    for (const uint64_t address : addresses)
      VerifyPattern(*stream_, address, 512, address);
    buffer = {};
    ASSERT_OK(storage(kPinned).Dealloc(by_handle.binding.id));
    ASSERT_OK(storage(kPinned).Flush());
    ending = nullptr;
    ASSERT_EQ(graph.End(), CUDA_SUCCESS);
    ASSERT_OK(pool.Trim());
    EXPECT_EQ(pool.statistics().pending_bytes, 3 * 512);
    graph.Launch(*stream_);
    Synchronize(*stream_);
  }
  // The driver reports a graph's end from a thread of its own.
  while (pool.statistics().held_bytes > 0) ASSERT_OK(pool.Trim());
}

TEST_F(KindsTest, AnUploadHasReadMemoryThatSomebodyElsePinned) {
  const HostBytes bytes = RandomBytes(4096, 1);
  const Buffer pinned = NewWith(kPinned, bytes);
  const Buffer device = New(kDevice, bytes.size());
  Lag(*stream_, std::chrono::milliseconds(50));
  ASSERT_OK(copier_->Copy(
      device, Buffer::Unowned({pinned.region().address, pinned.size()})));
  ASSERT_OK(FillOnHost(pinned, 0));
  EXPECT_EQ(FirstDifference(Read(device), bytes), -1);

  const int64_t waits = HostWaitCount();
  ASSERT_OK(copier_->Copy(device, ViewOf(bytes)));
  EXPECT_EQ(HostWaitCount(), waits) << "pageable memory needs no wait";
}

TEST_F(KindsTest, AnUploadOfAnySizeSeesTheStreamsWritesToSuchMemory) {
  for (const uint64_t size : {4 * kKiB, 9 * kMiB}) {
    const Buffer pinned = NewWith(kPinned, HostBytes(size));
    const HostBytes bytes = RandomBytes(size, 1);
    const Buffer first = NewWith(kDevice, bytes);
    const Buffer second = NewWith(kDevice, HostBytes(size));
    Lag(*stream_, std::chrono::milliseconds(50));
    ASSERT_OK(copier_->Copy(pinned, first));
    ASSERT_OK(copier_->Copy(second,
                            Buffer::Unowned({pinned.region().address, size})));
    EXPECT_EQ(FirstDifference(Read(second), bytes), -1);
  }
}

TEST_F(KindsTest, ACopierDoesNotKeepASourceThatItHasRead) {
  ASSERT_OK_AND_ASSIGN(const BufferArena arena,
                       BufferArena::Create(New(kSystem, 4096)));
  ASSERT_OK(copier_->Copy(New(kDevice, 4096), *arena.Alloc(4096)));
  EXPECT_EQ(arena.free_bytes(), 4096);
}

TEST_F(KindsTest, StagedCopiesWorkWhileThePinnedPoolIsFull) {
  ASSERT_OK_AND_ASSIGN(const auto shared, PinnedStorage::Create());
  MemoryPool& pool = shared->pool();
  ASSERT_OK(pool.Trim());
  for (const uint64_t slots : {0, 1, 2}) {
    ASSERT_OK(pool.SetLimit(kMiB + slots * 2 * kMiB));
    const HostBytes bytes = RandomBytes(9 * kMiB, slots);
    const Buffer device = NewWith(kDevice, bytes);
    const Buffer disk = New(kDisk, bytes.size());
    EXPECT_OK(copier_->Copy(disk, device));
    EXPECT_OK(copier_->Fill(device, 0));
    EXPECT_OK(copier_->Copy(device, disk));
    EXPECT_EQ(FirstDifference(Read(device), bytes), -1);
    EXPECT_EQ(pool.statistics().live_bytes, slots * 2 * kMiB);
  }
  ASSERT_OK(pool.SetLimit(kNoLimit));
}

TEST_F(KindsTest, ACopyInFlightOutlivesTheStoragesOfItsEnds) {
  const TestStream side;
  const HostBytes bytes = RandomBytes(4096, 1);
  const Buffer result = New(kDevice, 4096);
  for (const TestStream* stream : {&std::as_const(*stream_), &side}) {
    for (const bool in_arena : {false, true}) {
      ASSERT_OK_AND_ASSIGN(auto copier, Copier::Create(0, stream->handle));
      ASSERT_OK_AND_ASSIGN(auto ending,
                           static_cast<PinnedStorage&>(storage(kPinned))
                               .CreateSibling(stream_->handle));
      Buffer source = *ending->AllocBuffer(8192);
      if (in_arena) source = *BufferArena::Create(source)->Alloc(8192);
      source = *source.Slice(3, 4096);
      ASSERT_OK(CopyOnHost(source, ViewOf(bytes)));
      Lag(*stream, std::chrono::milliseconds(20));
      ASSERT_OK(copier->Copy(result, source));
      ending = nullptr;
      source = {};
      ASSERT_OK(FillOnHost(New(kPinned, 8192), 0));
      copier = nullptr;
      EXPECT_EQ(Read(result), bytes);
    }
  }
}

TEST_F(KindsTest, ACopierOnAnotherGpuNamesTheRightOne) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  ASSERT_OK_AND_ASSIGN(const auto far, Copier::Create(1));
  const Buffer device = New(kDevice, 100);
  const auto refused =
      FailsWith(ErrorKind::kInvalidArgument, "a copier on device 0");
  EXPECT_THAT(far->Fill(device, 1), refused);
  for (const Type type : {kSystem, kPinned, kDisk}) {
    EXPECT_THAT(far->Copy(device, New(type, 100)), refused);
    EXPECT_THAT(far->Copy(New(type, 100), device), refused);
  }
}

TEST_F(KindsTest, ACopyBetweenDevicesNeedsNoPeerAccess) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  ASSERT_OK_AND_ASSIGN(const auto other,
                       CudaStorage::Create(*CudaDevice::Create(1), nullptr));
  const HostBytes bytes = RandomBytes(60, 1);
  ASSERT_OK_AND_ASSIGN(const Buffer far, other->AllocBuffer(100));
  const Buffer back = New(kDevice, 60);
  ASSERT_OK(copier_->Copy(far, NewWith(kDevice, bytes), Rows{6, 10, 10, 6}));
  ASSERT_OK(copier_->Copy(back, far, Rows{6, 10, 6, 10}));
  EXPECT_EQ(Read(back), bytes);
}

TEST_F(KindsTest, ATrimWaitsForAnotherDevicesCopyOfAFreedBuffer) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  ASSERT_OK_AND_ASSIGN(const auto other,
                       CudaStorage::Create(*CudaDevice::Create(1), nullptr));
  const Buffer near = New(kDevice, 100);
  ASSERT_OK_AND_ASSIGN(Buffer far, other->AllocBuffer(100));
  ASSERT_OK(copier_->Fill(near, 0));
  FillPattern({nullptr, 1}, far.region().address, 100, 1);
  Lag(*stream_, std::chrono::milliseconds(50));
  ASSERT_OK(copier_->Copy(near, far));
  far = {};
  ASSERT_OK(other->pool().Trim());
  EXPECT_EQ(other->pool().statistics().held_bytes, 0);
  EXPECT_EQ(CountWrongBytes(*stream_, near.region().address, 100, 1), 0);
}

TEST_F(KindsTest, RowsWithAPitchThatTheDriverRefusesAreCopiedOneByOne) {
  const HostBytes bytes = RandomBytes(60, 1);
  const Buffer spread = New(kDevice, 100);
  const Buffer back = New(kDevice, 60);
  ASSERT_OK(copier_->Copy(spread, ViewOf(bytes), Rows{6, 10, 10, 6}));
  FailNthCall(1, CUDA_ERROR_INVALID_VALUE, DriverCall::kMemcpy2DAsync);
  ASSERT_OK(copier_->Copy(back, spread, Rows{6, 10, 6, 10}));
  EXPECT_EQ(StopFailing(), DriverCall::kMemcpy2DAsync);
  EXPECT_EQ(Read(back), bytes);
}

TEST_F(KindsTest, TheHostCanWaitForABuffersStorageAlone) {
  const TestStream unrelated;
  const Gate gate(unrelated);
  const Buffer device = New(kDevice, 100);
  Lag(*stream_, std::chrono::milliseconds(50));
  ASSERT_OK(WaitForStorageOf(device));
  EXPECT_FALSE(IsBusy(*stream_));
}

TEST_F(KindsTest, TheDriversPoolJoinsFreeStepsAndStaysWithinTheLimit) {
  constexpr uint64_t kStep = 32 * kMiB;
  ASSERT_OK_AND_ASSIGN(const auto device,
                       CudaDevice::Create(0, CudaDevice::Backing::kDriverPool));
  ASSERT_OK(device->pool().SetLimit(8 * kStep));
  ASSERT_OK_AND_ASSIGN(const auto storage,
                       CudaStorage::Create(device, stream_->handle));
  std::array<StorageId, 8> ids;
  for (StorageId& id : ids) id = storage->Alloc(kStep)->id;
  for (size_t i = 0; i < ids.size(); i += 2)
    ASSERT_OK(storage->Dealloc(ids[i]));
  ASSERT_OK(storage->Flush());
  Synchronize(*stream_);
  ASSERT_OK(storage->Alloc(4 * kStep));
  EXPECT_EQ(device->pool().statistics().held_bytes, 8 * kStep);
}

TEST_F(KindsTest, AFenceThatAWholeCaptureSwallowedIsNotUsed) {
  const Buffer device = New(kDevice, 100);
  std::optional<TestGraph> graph;
  BeforeNextCall(DriverCall::kEventRecord, [&] {
    graph.emplace(*stream_);
    BeforeNextCall(DriverCall::kStreamIsCapturing,
                   [&] { EXPECT_EQ(graph->End(), CUDA_SUCCESS); });
  });
  EXPECT_THAT(WaitForStorageOf(device), FailsWith(ErrorKind::kCapturing));
  EXPECT_OK(WaitForStorageOf(device));
}

TEST_F(KindsTest, AFailedCallInAStagedCopyIsReportedAndARetryWorks) {
  const HostBytes bytes = RandomBytes(9 * kMiB, 1);
  const Buffer device = New(kDevice, bytes.size());
  for (const DriverCall call :
       {DriverCall::kMemcpyHtoDAsync, DriverCall::kEventRecord}) {
    FailNthCall(2, CUDA_ERROR_UNKNOWN, call);
    ASSERT_OK(copier_->Fill(device, 0));
    EXPECT_THAT(copier_->Copy(device, ViewOf(bytes)),
                FailsWith(ErrorKind::kDriver));
    ASSERT_OK(copier_->Copy(device, ViewOf(bytes)));
    EXPECT_EQ(FirstDifference(Read(device), bytes), -1);
  }
}

TEST_F(KindsTest, RegisteredMemoryKeepsItsPagesAndIsDeregisteredFirst) {
  struct Check : Registration {
    explicit Check(MemoryPool& pool) : pool(pool) {}
    ~Check() override { EXPECT_EQ(pool.statistics().live_bytes, 16 * kMiB); }
    MemoryPool& pool;
  };
  for (const Type type : {kPinned, kDevice}) {
    MemoryPool& pool = storage(type).pool();
    ASSERT_OK(pool.SetLimit(48 * kMiB));
    Buffer below = New(type, 16 * kMiB);
    const Buffer registered = New(type, 16 * kMiB);
    New(type, 16 * kMiB);
    below = {};
    ASSERT_OK(registered.Register(
        "card", [&](const Region&) { return std::make_unique<Check>(pool); }));
    const uint64_t address = registered.region().address;
    FillPattern(*stream_, address, 16 * kMiB, 1);
    FillPattern(*stream_, New(type, 32 * kMiB).region().address, 32 * kMiB, 2);
    ASSERT_OK(pool.Trim());
    EXPECT_EQ(CountWrongBytes(*stream_, address, 16 * kMiB, 1), 0);
  }
}

}  // namespace
}  // namespace stowage::test
