// Planted writes, and the ways in which they come to light.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "stowage/runtime/tracking/scope.h"
#include "stowage/tests/check/check_scenario.h"

namespace stowage::test {
namespace {

using ::testing::HasSubstr;

using ReportsTest = CheckScenario;
STOWAGE_ON_BOTH_BACKINGS(ReportsTest);

TEST_P(ReportsTest, OneByteOnEitherSideAtEveryDistanceAndSize) {
  for (const int64_t size : {1, 7, 256, 1001, 4096, 1 << 20, (9 << 20) + 3}) {
    const CUdeviceptr pointer = Malloc(size);
    FillPattern(stream(), pointer, size, 1);
    ASSERT_OK(device_->CheckWrites());
    for (const int64_t distance : {1, 2, 8, 9, 255, 4096, 4097, 8192}) {
      PlantWrite(stream(), pointer, -distance);
      ExpectOneReport("before its start, at offset ", -distance);
      PlantWrite(stream(), pointer, size - 1 + distance);
      ExpectOneReport("past its end, at offset ", size - 1 + distance);
    }
    VerifyPattern(stream(), pointer, size, 1);
  }
}

TEST_P(ReportsTest, NamesAHandlesIdLabelAndSize) {
  const MemoryScope outer(device_->pool(), "step", nullptr);
  const MemoryScope inner(device_->pool(), "a \"b\"", nullptr);
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage_->Alloc(1000));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage_->Get(handle));
  PlantWrite(stream(), resource.pointer, 990, 14);
  const std::string report = absl::StrFormat(
      R"(buffer %#x at %#x (1000 bytes, label "step/a \"b\"") was written )"
      "past its end, from offset 1000 to 1003",
      handle.id.value, resource.pointer);
  EXPECT_EQ(StderrOf([&] { ExpectOneReport(report); }),
            "stowage: stray write on cuda0: " + report + "\n");
}

TEST_P(ReportsTest, GuardsAWidelyAlignedBuffer) {
  ASSERT_OK_AND_ASSIGN(const auto aligned,
                       CudaStorage::Create(device_, stream().handle, 2 * kMiB));
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, aligned->Alloc(100));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, aligned->Get(handle));
  EXPECT_EQ(resource.pointer % (2 * kMiB), 0);
  PlantWrite(stream(), resource.pointer, -4096);
  ExpectOneReport("before its start, at offset -4096");
  PlantWrite(stream(), resource.pointer, kMiB);
  ExpectOneReport("past its end, at offset ", kMiB);
}

TEST_P(ReportsTest, WriteLaunchedRightAfterTheFreeOfAPointer) {
  for (CUstream handle :
       {stream().handle, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    CUdeviceptr pointer = 0;
    {
      const MemoryScope scope(device_->pool(), "gone", nullptr);
      ASSERT_OK_AND_ASSIGN(pointer, device_->Malloc(40 * kMiB, handle));
    }
    ASSERT_OK(device_->Free(pointer, handle));
    PlantWrite({handle}, pointer, 39 * kMiB + 5);
    ExpectOneReport(absl::StrFormat("pointer %#x", pointer),
                    " (41943040 bytes, label \"gone\") was written after it "
                    "was freed, at offset ",
                    39 * kMiB + 5);
  }
}

TEST_P(ReportsTest, WriteLaunchedRightAfterTheFlushOfAHandle) {
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage_->Alloc(1000));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage_->Get(handle));
  ASSERT_OK(storage_->Dealloc(handle.id));
  ASSERT_OK(storage_->Flush());
  PlantWrite(stream(), resource.pointer, 0, 1000);
  // A buffer of the same size would have had the memory, and hidden the write.
  Free(Malloc(1000));
  ExpectOneReport(
      absl::StrFormat("buffer %#x at %#x", handle.id.value, resource.pointer),
      " (1000 bytes, no label) was written after it was freed, from offset 0 "
      "to 999");
}

TEST_P(ReportsTest, WriteLaunchedRightAfterAUniqueBuffersEnd) {
  ASSERT_OK_AND_ASSIGN(UniqueBuffer buffer, storage_->AllocBuffer(1000));
  const CUdeviceptr address = buffer.region().address;
  buffer = {};
  PlantWrite(stream(), address, 999);
  ExpectOneReport("after it was freed, at offset 999");
}

TEST_P(ReportsTest, LateWriteToABufferThatTwoStreamsUsed) {
  const TestStream other;
  const CUdeviceptr pointer = Malloc(1000);
  ASSERT_OK(device_->RecordStream(pointer, other.handle));
  Free(pointer);
  ASSERT_OK(device_->CheckWrites());
  PlantWrite(other, pointer, 17);
  ExpectOneReport("after it was freed, at offset 17");
}

TEST_P(ReportsTest, OverrunOfAGraphsTemporaryAtEachReplay) {
  TestGraph graph(stream());
  const CUdeviceptr first = Malloc(1000);
  PlantWrite(stream(), first, 0, 1001);
  Free(first);
  ASSERT_OK_AND_ASSIGN(const StorageHandle second, storage_->Alloc(1000));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage_->Get(second));
  FillPattern(stream(), resource.pointer, 1000, 1);
  ASSERT_OK(storage_->Dealloc(second.id));
  ASSERT_OK(storage_->Flush());
  ASSERT_OK(device_->CheckWrites());
  ASSERT_CUDA(graph.End());
  for (int replay = 0; replay < 2; ++replay) {
    graph.Launch(stream());
    ExpectOneReport(absl::StrFormat("pointer %#x", first),
                    " (1000 bytes, no label) was written past its end, at "
                    "offset 1000");
  }
}

TEST_P(ReportsTest, NamesAHandleThatWasAllocatedInACapture) {
  TestGraph graph(stream());
  ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage_->Alloc(64));
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage_->Get(handle));
  PlantWrite(stream(), resource.pointer, -1);
  ASSERT_CUDA(graph.End());
  graph.Launch(stream());
  ExpectOneReport(
      absl::StrFormat("buffer %#x at %#x", handle.id.value, resource.pointer),
      " (64 bytes, no label) was written before its start, at offset -1");
}

TEST_P(ReportsTest, FindsEveryWriteAmongManyBuffers) {
  std::vector<CUdeviceptr> pointers(200);
  for (CUdeviceptr& pointer : pointers) pointer = Malloc(300);
  for (size_t i = 0; i < pointers.size(); i += 10) {
    PlantWrite(stream(), pointers[i], 300);
  }
  absl::Status status;
  const std::string text = StderrOf([&] { status = device_->CheckWrites(); });
  EXPECT_THAT(status, FailsWith(ErrorKind::kStrayWrite, "20 stray writes"));
  EXPECT_THAT(status, FailsWith(ErrorKind::kStrayWrite, "and 4 more"));
  for (size_t i = 0; i < pointers.size(); i += 10) {
    EXPECT_THAT(text, HasSubstr(absl::StrFormat("pointer %#x ", pointers[i])));
  }
}

TEST_P(ReportsTest, WhenABufferLeavesTheQuarantine) {
  ASSERT_OK(device_->pool().SetLimit(256 * kMiB));
  const CUdeviceptr pointer = Malloc(1000);
  Free(pointer);
  PlantWrite(stream(), pointer, 3);
  EXPECT_THAT(StderrOf([&] {
                for (int i = 0; i < 20; ++i) {
                  Free(Malloc(kMiB));
                  Synchronize(stream());
                }
              }),
              HasSubstr("after it was freed, at offset 3\n"));
  ExpectOneReport("after it was freed, at offset 3");
}

TEST_P(ReportsTest, AtATrim) {
  PlantWrite(stream(), Malloc(1000), 1000);
  const CUdeviceptr freed = Malloc(1000);
  Free(freed);
  PlantWrite(stream(), freed, 0);
  const std::string text = StderrOf([&] { EXPECT_OK(device_->pool().Trim()); });
  EXPECT_THAT(text, HasSubstr("past its end, at offset 1000\n"));
  EXPECT_THAT(text, HasSubstr("after it was freed, at offset 0\n"));
  EXPECT_THAT(device_->CheckWrites(),
              FailsWith(ErrorKind::kStrayWrite, "2 stray writes"));
}

TEST_P(ReportsTest, WhenThePoolIsDestroyed) {
  PlantWrite(stream(), Malloc(1000), -1);
  EXPECT_THAT(StderrOf([&] {
                storage_ = nullptr;
                device_ = nullptr;
              }),
              HasSubstr("before its start, at offset -1\n"));
}

using CheckedProcessTest = CudaTest;

TEST_F(CheckedProcessTest, ReportsAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto child = [] {
    setenv("STOWAGE_CHECK", "1", 1);  // NOLINT(concurrency-mt-unsafe)
    ASSERT_OK_AND_ASSIGN(const auto device, CudaDevice::Get(0));
    ASSERT_OK_AND_ASSIGN(const auto pointer, device->Malloc(10, nullptr));
    PlantWrite({}, pointer, 10);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(child(), ::testing::ExitedWithCode(0),
              "stray write on cuda0: pointer .* past its end, at offset 10");
}

TEST_F(CheckedProcessTest, ACheckWithoutTheModeIsAnError) {
  for (const char* off : {"", "0"}) {
    ASSERT_OK_AND_ASSIGN(
        const auto device,
        CreateCheckedDevice(0, CudaDevice::Backing::kAuto, off));
    EXPECT_THAT(device->CheckWrites(),
                FailsWith(ErrorKind::kUnavailable, "STOWAGE_CHECK=1"));
  }
}

TEST_F(CheckedProcessTest, RefusesAValueThatItDoesNotKnow) {
  EXPECT_THAT(CreateCheckedDevice(0, CudaDevice::Backing::kAuto, "all"),
              FailsWith(ErrorKind::kInvalidArgument, "STOWAGE_CHECK is \"all"));
}

}  // namespace
}  // namespace stowage::test
