// Replays a job on four streams while the device runs well behind the host, so
// that memory freed on one stream is still in use when the next one wants it.
// Kernels write all of each buffer when it is allocated, and check all of it
// before it is freed. Each case prints a row of a Markdown table.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <iostream>
#include <memory>
#include <vector>

#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/soak/soak.h"
#include "stowage/tests/support/test_kernels.h"
#include "stowage/tests/support/test_stream.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::test {
namespace {

constexpr char kTrace[] = "benchmarks/traces/serve_four_streams.csv.xz";
constexpr auto kLag = std::chrono::milliseconds(2);

enum class Interface { kHandles, kPointers };

const char* NameOf(Interface interface) {
  return interface == Interface::kHandles ? "Handles" : "Pointers";
}

class LaggingReplay : public SoakTest,
                      public ::testing::WithParamInterface<Interface> {
 public:
  static void SetUpTestSuite() {
    SoakTest::SetUpTestSuite();
    std::cout << "|  | held / peak live | waits between streams | host waits "
                 "| most streams busy at once |\n"
                 "| --- | --- | --- | --- | --- |\n";
  }

 protected:
  struct Outcome {
    double held_over_live = 0;
    int64_t stream_waits = 0;
    int64_t host_waits = 0;
    int64_t most_busy_streams = 0;
  };

  void SetUp() override {
    SoakTest::SetUp();
    if (device_ == nullptr) return;
    ASSERT_OK_AND_ASSIGN(trace_, ReadTrace(kTrace));
    buffers_.resize(trace_.slots);
    for (uint32_t i = 0; i < trace_.streams; ++i) {
      ASSERT_OK_AND_ASSIGN(
          storages_.emplace_back(),
          CudaStorage::Create(device_, streams_.emplace_back().handle));
    }
  }

  void TearDown() override {
    storages_.clear();
    SoakTest::TearDown();
  }

  absl::StatusOr<Outcome> Replay(const char* limit) {
    Outcome outcome{.stream_waits = -CallCount(DriverCall::kStreamWaitEvent),
                    .host_waits = -HostWaitCount()};
    uint32_t current = 0;
    for (const TraceEvent& event : trace_.events) {
      if (event.stream != current) {
        outcome.most_busy_streams = std::max<int64_t>(
            outcome.most_busy_streams, std::ranges::count_if(streams_, IsBusy));
        current = event.stream;
        Lag(streams_[current], kLag);
      }
      STOWAGE_RETURN_IF_ERROR(event.is_free ? Free(event) : Allocate(event));
    }
    outcome.stream_waits += CallCount(DriverCall::kStreamWaitEvent);
    outcome.host_waits += HostWaitCount();
    const Statistics statistics = device_->pool().statistics();
    outcome.held_over_live = static_cast<double>(statistics.peak_held_bytes) /
                             static_cast<double>(trace_.peak_live_bytes);
    std::cout << absl::StreamFormat(
                     "| %s, %s | %.2f | %d | %d | %d |\n", NameOf(GetParam()),
                     limit, outcome.held_over_live, outcome.stream_waits,
                     outcome.host_waits, outcome.most_busy_streams)
              << statistics << '\n';
    return outcome;
  }

  Trace trace_;

 private:
  struct Buffer {
    StorageId id;
    CUdeviceptr address = 0;
    uint64_t size = 0;
    uint64_t seed = 0;
  };

  absl::Status Allocate(const TraceEvent& event) {
    const TestStream& stream = streams_[event.stream];
    Buffer& buffer =
        buffers_[event.slot] = {.size = event.size, .seed = ++last_seed_};
    if (GetParam() == Interface::kPointers) {
      STOWAGE_ASSIGN_OR_RETURN(buffer.address,
                               device_->Malloc(event.size, stream.handle));
    } else {
      CudaStorage& storage = *storages_[event.stream];
      STOWAGE_ASSIGN_OR_RETURN(const auto handle, storage.Alloc(event.size));
      STOWAGE_ASSIGN_OR_RETURN(const auto resource, storage.Get(handle));
      buffer.id = handle.id;
      buffer.address = resource.pointer;
    }
    FillPattern(stream, buffer.address, buffer.size, buffer.seed);
    return absl::OkStatus();
  }

  absl::Status Free(const TraceEvent& event) {
    const TestStream& stream = streams_[event.stream];
    const Buffer& buffer = buffers_[event.slot];
    VerifyPattern(stream, buffer.address, buffer.size, buffer.seed);
    if (GetParam() == Interface::kPointers) {
      return device_->Free(buffer.address, stream.handle);
    }
    STOWAGE_RETURN_IF_ERROR(storages_[event.stream]->Dealloc(buffer.id));
    return storages_[event.stream]->Flush();
  }

  std::deque<TestStream> streams_;
  std::vector<std::unique_ptr<CudaStorage>> storages_;
  std::vector<Buffer> buffers_;
  uint64_t last_seed_ = 0;
};

TEST_P(LaggingReplay, StreamsOverlapAtDefaults) {
  ASSERT_OK_AND_ASSIGN(const Outcome outcome, Replay("no limit"));
  EXPECT_EQ(outcome.stream_waits, 0);
  EXPECT_EQ(outcome.host_waits, 0);
}

TEST_P(LaggingReplay, CompletesUnderATightLimit) {
  ASSERT_OK(device_->pool().SetLimit(trace_.peak_live_bytes * 105 / 100));
  ASSERT_OK_AND_ASSIGN(const Outcome outcome, Replay("a limit of 1.05x"));
  EXPECT_LE(outcome.held_over_live, 1.05);
}

INSTANTIATE_TEST_SUITE_P(Through, LaggingReplay,
                         ::testing::Values(Interface::kHandles,
                                           Interface::kPointers),
                         [](const auto& info) { return NameOf(info.param); });

}  // namespace
}  // namespace stowage::test
