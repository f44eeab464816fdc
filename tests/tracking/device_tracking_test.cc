// Tracking on a device, through handles, pointers and the C interface.

#include <unistd.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/device_memory.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/tracking/recording.h"
#include "stowage/runtime/tracking/scope.h"
#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tests/scenarios/storage_scenario.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::test {
namespace {

using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

std::string LogPath() {
  return absl::StrCat(::testing::TempDir(), "tracking-", getpid(), ".csv");
}

void TrackInsideACapture() {
  const TestStream stream;
  ASSERT_OK_AND_ASSIGN(const auto device, CudaDevice::Create(0));
  ASSERT_OK_AND_ASSIGN(const auto storage,
                       CudaStorage::Create(device, stream.handle));
  Release(*storage, NewFilled(*storage, kMiB));
  TestGraph graph(stream);
  {
    const MemoryScope scope(device->pool(), "graph", nullptr);
    const StorageHandle handle = NewFilled(*storage, 3 * kMiB);
    EXPECT_THAT(TotalsByLabel(TakeSnapshot(device->pool())),
                UnorderedElementsAre(FieldsAre("graph", 1, 3 * kMiB)));
    EXPECT_OK(QueryDeviceMemory(0));
    Verify(*storage, handle);
    Release(*storage, handle);
    EXPECT_EQ(scope.metrics().own_bytes, 0);
    EXPECT_EQ(scope.metrics().peak_bytes, 3 * kMiB);
  }
  ASSERT_CUDA(graph.End());
  graph.Launch(stream);
  Synchronize(stream);
}

using DeviceTracking = CudaTest;

// The driver lets go of a graph late, which would move other tests' figures.
TEST_F(DeviceTracking, WorksInsideACapture) {
  ExpectPassesInNewProcess(TrackInsideACapture);
}

TEST_P(StorageScenario, HandlesAndPointersAreLabelledAndRecorded) {
  const TestStream other;
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr older,
                       device_->Malloc(1000, other.handle));
  ASSERT_OK(StartRecording(pool(), LogPath()));
  const MemoryScope scope(pool(), "step", nullptr);
  const StorageHandle handle = NewFilled(storage(), 4 * kMiB);
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       device_->Malloc(kMiB, other.handle));

  const Snapshot snapshot = TakeSnapshot(pool());
  EXPECT_EQ(snapshot.pool, "cuda0");
  EXPECT_THAT(TotalsByLabel(snapshot),
              UnorderedElementsAre(FieldsAre("step", 2, 5 * kMiB),
                                   FieldsAre("", 1, 1000)));
  for (const Snapshot::Buffer& buffer : snapshot.buffers) {
    EXPECT_EQ(buffer.stream,
              reinterpret_cast<uintptr_t>(
                  buffer.size == handle.size ? stream().handle : other.handle));
  }

  // Each goes by a slow path: freed on another stream, or borrowed.
  EXPECT_OK(device_->Free(pointer, stream().handle));
  EXPECT_OK(device_->Free(older, other.handle));
  ASSERT_OK_AND_ASSIGN(auto borrower,
                       CudaStorage::Create(device_, other.handle));
  Verify(*borrower, handle);
  Release(storage(), handle);
  EXPECT_EQ(scope.metrics().change_bytes, -1000);
  EXPECT_EQ(scope.metrics().own_bytes, 0);

  ASSERT_OK(StopRecording(pool()));
  ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTrace(LogPath()));
  EXPECT_EQ(trace.allocations, 3);
  EXPECT_EQ(trace.closing_frees, 0);
  EXPECT_EQ(trace.streams, 2);
  EXPECT_EQ(trace.peak_live_bytes, 5 * kMiB + 1000);
}

using CTracking = CudaTest;

std::string Take(char* text) {
  std::string copy = text;
  stowage_text_free(text);
  return copy;
}

TEST_F(CTracking, DeviceMemoryFollowsThePool) {
  uint64_t used[2] = {};
  uint64_t available[2] = {};
  stowage_empty_cache();
  ASSERT_EQ(stowage_device_memory(0, &used[0], &available[0]), STOWAGE_OK);
  void* pointer = stowage_malloc(256 * kMiB, 0, nullptr);
  ASSERT_EQ(stowage_device_memory(0, &used[1], &available[1]), STOWAGE_OK);
  stowage_free(pointer, 0, 0, nullptr);
  EXPECT_GE(used[1], used[0] + 256 * kMiB);
  EXPECT_EQ(used[0] + available[0], used[1] + available[1]);
  EXPECT_EQ(stowage_device_memory(99, used, available),
            STOWAGE_INVALID_ARGUMENT);
}

TEST_F(CTracking, ScopesSinksSnapshotsAndLogs) {
  stowage_pool* pool = nullptr;
  stowage_prometheus* prometheus = nullptr;
  stowage_scope* scope = nullptr;
  ASSERT_EQ(stowage_device_pool(0, &pool), STOWAGE_OK);
  ASSERT_EQ(stowage_prometheus_create(&prometheus), STOWAGE_OK);
  ASSERT_EQ(stowage_pool_start_recording(pool, LogPath().c_str()), STOWAGE_OK);
  EXPECT_EQ(stowage_scope_begin(pool, nullptr, nullptr, nullptr, &scope),
            STOWAGE_INVALID_ARGUMENT);
  ASSERT_EQ(stowage_scope_begin(pool, "load", stowage_prometheus_sink,
                                prometheus, &scope),
            STOWAGE_OK);
  stowage_free(stowage_malloc(900, 0, nullptr), 0, 0, nullptr);
  EXPECT_EQ(stowage_scope_reset_peak(scope), STOWAGE_OK);
  void* pointer = stowage_malloc(300, 0, nullptr);
  const auto address = reinterpret_cast<uintptr_t>(pointer);

  char* text = nullptr;
  stowage_scope_metrics metrics;
  ASSERT_EQ(stowage_scope_read(scope, &metrics), STOWAGE_OK);
  ASSERT_EQ(stowage_metrics_line(&metrics, &text), STOWAGE_OK);
  EXPECT_THAT(Take(text), HasSubstr("cuda0 \"load\": change +300 B, current "
                                    "300 B, peak 300 B"));
  ASSERT_EQ(stowage_current_label(pool, &text), STOWAGE_OK);
  EXPECT_EQ(Take(text), "load");
  stowage_scope_end(scope);
  ASSERT_EQ(stowage_label_of(pool, address, &text), STOWAGE_OK);
  EXPECT_EQ(Take(text), "load");
  ASSERT_EQ(stowage_prometheus_text(prometheus, &text), STOWAGE_OK);
  EXPECT_THAT(Take(text),
              HasSubstr(R"(own_bytes{pool="cuda0",scope="load"} 300)"));
  stowage_prometheus_destroy(prometheus);

  stowage_snapshot* snapshot = nullptr;
  const stowage_segment* segments = nullptr;
  size_t count = 0;
  ASSERT_EQ(stowage_pool_snapshot(pool, &snapshot), STOWAGE_OK);
  stowage_free(pointer, 0, 0, nullptr);
  ASSERT_EQ(stowage_snapshot_segments(snapshot, &segments, &count), STOWAGE_OK);
  std::vector<stowage_block> used;
  for (const stowage_segment& segment : absl::MakeSpan(segments, count)) {
    for (const auto& block :
         absl::MakeSpan(segment.blocks, segment.block_count)) {
      if (block.requested_size > 0) used.push_back(block);
    }
  }
  EXPECT_THAT(used, UnorderedElementsAre(FieldsAre(address, 512, 300, 0,
                                                   ::testing::StrEq("load"))));
  ASSERT_EQ(stowage_snapshot_report(snapshot, &text), STOWAGE_OK);
  EXPECT_THAT(Take(text), HasSubstr("300 B         1  load"));
  ASSERT_EQ(stowage_snapshot_json(snapshot, &text), STOWAGE_OK);
  EXPECT_THAT(Take(text), HasSubstr(R"("name":"load")"));
  stowage_snapshot_destroy(snapshot);

  ASSERT_EQ(stowage_pool_stop_recording(pool), STOWAGE_OK);
  EXPECT_EQ(ReadTrace(LogPath()).value().allocations, 2);
}

}  // namespace
}  // namespace stowage::test
