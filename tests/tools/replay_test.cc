#include "stowage/tools/replay.h"

#include <cstdint>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/tests/support/cuda_test.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::test {
namespace {

using Backend = ReplayOptions::Backend;

constexpr uint64_t kMiB = 1 << 20;

struct ShippedTrace {
  const char* name;
  uint64_t allocations;
  uint64_t peak_live_mib;
};

class ShippedTraceTest : public CudaTest,
                         public testing::WithParamInterface<ShippedTrace> {
 protected:
  static void ExpectTight(Backend backend) {
    ASSERT_OK_AND_ASSIGN(const Trace trace,
                         ReadTrace(std::string("benchmarks/traces/") +
                                   GetParam().name + ".csv.xz"));
    EXPECT_EQ(trace.allocations, GetParam().allocations);
    EXPECT_NEAR(static_cast<double>(trace.peak_live_bytes) / kMiB,
                GetParam().peak_live_mib, 1);
    ASSERT_OK_AND_ASSIGN(const ReplayReport report,
                         Replay(trace, {.backend = backend}));
    EXPECT_EQ(report.all_passes.live_bytes, 0);
    EXPECT_GE(report.first_pass.peak_held_bytes, trace.peak_live_bytes);
    EXPECT_LE(static_cast<double>(report.all_passes.peak_held_bytes) /
                  trace.peak_live_bytes,
              1.04);
  }
};

TEST_P(ShippedTraceTest, WastesAtMostFourPercentOnTheHost) {
  ExpectTight(Backend::kHost);
}

TEST_P(ShippedTraceTest, WastesAtMostFourPercentOnAGpu) {
  // The fake's streams lag on purpose, and a pool then rightly holds more.
  if (!OnRealGpu()) GTEST_SKIP() << "needs a GPU";
  ExpectTight(Backend::kCuda);
}

INSTANTIATE_TEST_SUITE_P(
    Traces, ShippedTraceTest,
    testing::Values(ShippedTrace{"gnn_sampled", 9'278, 9'591},
                    ShippedTrace{"gpt2_train_fixed", 11'913, 12'964},
                    ShippedTrace{"gpt2_train_varlen", 42'983, 12'799},
                    ShippedTrace{"llama_decode", 72'821, 4'945},
                    ShippedTrace{"llama_lora_checkpointed", 37'599, 5'988},
                    ShippedTrace{"resnet_multiscale", 15'621, 8'367},
                    ShippedTrace{"serve_four_streams", 28'234, 3'675}),
    [](const auto& info) { return info.param.name; });

class ReplayTest : public CudaTest,
                   public testing::WithParamInterface<Backend> {
 protected:
  const Trace trace_ = {
      .events = {TraceEvent::Allocate(0, 0, 64 * kMiB),
                 TraceEvent::Allocate(1, 1, 64 * kMiB), TraceEvent::Free(0, 0),
                 TraceEvent::Allocate(0, 0, 0), TraceEvent::Free(0, 0),
                 TraceEvent::Free(1, 1)},
      .slots = 2,
      .streams = 2,
      .allocations = 3,
      .peak_live_bytes = 128 * kMiB};
};

TEST_P(ReplayTest, EveryPassEndsEmptyAndKeepsToTheLimit) {
  ASSERT_OK_AND_ASSIGN(
      const ReplayReport report,
      Replay(trace_, {.backend = GetParam(), .limit = 136 * kMiB}));
  EXPECT_EQ(report.first_pass.live_bytes, 0);
  EXPECT_GE(report.first_pass.peak_held_bytes, 128 * kMiB);
  EXPECT_LE(report.all_passes.peak_held_bytes, 136 * kMiB);
  EXPECT_EQ(report.all_passes.allocations,
            kReplayPasses * report.first_pass.allocations);
}

TEST_P(ReplayTest, NamesTheAllocationThatDoesNotFit) {
  EXPECT_THAT(
      Replay(trace_, {.backend = GetParam(), .limit = 100 * kMiB}),
      FailsWith(ErrorKind::kOutOfMemory, "allocation 2 of 3 failed in pass 1"));
  EXPECT_THAT(Replay(trace_, {.backend = GetParam(), .limit = 32 * kMiB}),
              FailsWith(ErrorKind::kNeverFits, "allocation 1 of 3"));
}

INSTANTIATE_TEST_SUITE_P(Backends, ReplayTest,
                         testing::Values(Backend::kHost, Backend::kCuda),
                         [](const auto& info) {
                           return info.param == Backend::kHost ? "host"
                                                               : "cuda";
                         });

}  // namespace
}  // namespace stowage::test
