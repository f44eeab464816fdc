// What the library assumes of streams, events and contexts. Run on a GPU, these
// keep the fake honest.

#include <chrono>
#include <cstdint>
#include <future>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "stowage/tests/support/cuda_test.h"
#include "stowage/tests/support/recorded_event.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kSize = 4 * kKiB;
constexpr auto kLag = std::chrono::milliseconds(20);

using StreamFacts = CudaTest;

uint64_t IdOf(StreamRef stream) {
  const OnDevice on_device(stream.device);
  unsigned long long id = 0;  // NOLINT(google-runtime-int)
  EXPECT_CUDA(RawDriver().StreamGetId(stream.handle, &id));
  return id;
}

TEST_F(StreamFacts, AGateHoldsUpItsOwnStreamAndNoOther) {
  const TestStream gated;
  const TestStream other;
  const RawBuffer buffer(kSize);
  Gate gate(gated);
  FillPattern(gated, buffer.address(), kSize, 1);
  const RecordedEvent filled(gated);
  FillPattern(other, buffer.address(), kSize, 2);
  EXPECT_EQ(CountWrongBytes(other, buffer.address(), kSize, 2), 0);
  EXPECT_EQ(filled.Query(), CUDA_ERROR_NOT_READY);

  ASSERT_CUDA(filled.AwaitOn(other));
  VerifyPattern(other, buffer.address(), kSize, 1);
  EXPECT_TRUE(IsBusy(other));
  gate.Open();
  while (IsBusy(other)) std::this_thread::yield();
  EXPECT_CUDA(filled.Query());
}

TEST_F(StreamFacts, ANewStreamGetsABusyDeadOnesHandleButNotItsIdOrItsWork) {
  std::optional<TestStream> stream(std::in_place);
  CUstream handle = stream->handle;
  const uint64_t id = IdOf(*stream);
  const Gate gate(*stream);
  const RecordedEvent old_work(*stream);
  stream.emplace();
  EXPECT_EQ(stream->handle, handle);
  EXPECT_NE(IdOf(*stream), id);
  Lag(*stream, {});
  Synchronize(*stream);
  EXPECT_EQ(old_work.Query(), CUDA_ERROR_NOT_READY);
}

TEST_F(StreamFacts, TheLegacyStreamAndBlockingStreamsWaitForEachOther) {
  const StreamRef legacy = {CU_STREAM_LEGACY};
  const TestStream blocking(0, CU_STREAM_DEFAULT);
  const RawBuffer buffer(kSize);
  uint64_t seed = 0;
  for (const StreamRef other : {StreamRef(blocking), {CU_STREAM_PER_THREAD}}) {
    for (const auto& [first, second] :
         {std::pair(legacy, other), std::pair(other, legacy)}) {
      Lag(first, kLag);
      FillPattern(first, buffer.address(), kSize, ++seed);
      EXPECT_EQ(CountWrongBytes(second, buffer.address(), kSize, seed), 0);
    }
  }
}

TEST_F(StreamFacts, ThePerThreadHandleMeansAnotherStreamInEachThread) {
  uint64_t per_thread = 0;
  uint64_t legacy = 0;
  std::thread([&] {
    per_thread = IdOf({CU_STREAM_PER_THREAD});
    legacy = IdOf({CU_STREAM_LEGACY});
  }).join();
  EXPECT_NE(IdOf({CU_STREAM_PER_THREAD}), per_thread);
  EXPECT_EQ(IdOf({nullptr}), legacy);
}

TEST_F(StreamFacts, AnEventOnTheLegacyStreamIsBehindAnotherThreadsStream) {
  const StreamRef per_thread = {CU_STREAM_PER_THREAD};
  const TestStream reader;
  const RawBuffer buffer(kSize);
  Lag(per_thread, kLag);
  FillPattern(per_thread, buffer.address(), kSize, 7);
  std::thread([&] {
    EXPECT_CUDA(RecordedEvent({CU_STREAM_LEGACY}).AwaitOn(reader));
    EXPECT_EQ(CountWrongBytes(reader, buffer.address(), kSize, 7), 0);
  }).join();
}

TEST_F(StreamFacts, WithNoContextOnlyCallsOnAnExplicitStreamWork) {
  const TestStream stream;
  ASSERT_EQ(CurrentContext(), nullptr);
  CUevent event = nullptr;
  EXPECT_EQ(RawDriver().EventCreate(&event, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(RawDriver().StreamQuery(nullptr), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_CUDA(RawDriver().StreamSynchronize(stream.handle));
  CUcontext context = nullptr;
  EXPECT_CUDA(RawDriver().StreamGetCtx(stream.handle, &context));
  EXPECT_EQ(context, RawContext(0));
}

void StoreResult(CUstream /*stream*/, CUresult result, void* promise) {
  static_cast<std::promise<CUresult>*>(promise)->set_value(result);
}

TEST_F(StreamFacts, ACallbackRunsInStreamOrderAndUnpromptedEvenAfterAFault) {
  ExpectPassesInNewProcess([] {
    const TestStream stream;
    std::promise<CUresult> before;
    std::promise<CUresult> after;
    std::future<CUresult> first = before.get_future();
    Gate gate(stream);
    ASSERT_CUDA(
        RawDriver().StreamAddCallback(stream.handle, StoreResult, &before, 0));
    Trap(stream);
    ASSERT_CUDA(
        RawDriver().StreamAddCallback(stream.handle, StoreResult, &after, 0));
    EXPECT_EQ(first.wait_for(std::chrono::milliseconds(10)),
              std::future_status::timeout);
    gate.Open();
    EXPECT_EQ(first.get(), CUDA_SUCCESS);
    EXPECT_NE(after.get_future().get(), CUDA_SUCCESS);
    RawDriver().StreamSynchronize(stream.handle);
  });
}

TEST_F(StreamFacts, AKernelsFaultIsReportedByLaterCalls) {
  ExpectPassesInNewProcess([] {
    const TestStream stream;
    const TestStream other;
    const OnDevice on_device(0);
    Trap(stream);
    const CUresult fault = RawDriver().StreamSynchronize(stream.handle);
    EXPECT_NE(fault, CUDA_SUCCESS);
    EXPECT_EQ(RawDriver().StreamSynchronize(other.handle), fault);
    CUdeviceptr address = 0;
    EXPECT_EQ(RawDriver().MemAlloc(&address, kSize), fault);
  });
}

TEST_F(StreamFacts, TheFakeReportsACallOnADestroyedHandle) {
  STOWAGE_REQUIRE_FAKE();
  CUstream dead = TestStream().handle;
  EXPECT_EQ(RawDriver().StreamQuery(dead), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(fake::TakeViolations(), ElementsAre(HasSubstr("destroyed")));
}

TEST_F(StreamFacts, TheFakeOrdersUnrelatedStreamsBySeedAlone) {
  STOWAGE_REQUIRE_FAKE();
  const auto later_write_wins = [](uint64_t seed) {
    const TestStream first;
    const TestStream second;
    const RawBuffer buffer(kSize);
    fake::Seed(seed);
    FillPattern(first, buffer.address(), kSize, 1);
    FillPattern(second, buffer.address(), kSize, 2);
    SynchronizeDevices();
    return CountWrongBytes(first, buffer.address(), kSize, 2) == 0;
  };
  std::set<bool> outcomes;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    const bool outcome = later_write_wins(seed);
    EXPECT_EQ(later_write_wins(seed), outcome) << "seed " << seed;
    outcomes.insert(outcome);
  }
  EXPECT_THAT(outcomes, ElementsAre(false, true));
}

TEST_F(StreamFacts, TheFakeRunsAStalledStreamOnlyWhenTheHostWaits) {
  STOWAGE_REQUIRE_FAKE();
  const TestStream stream;
  fake::SetStalled(stream.handle, true);
  const RecordedEvent event(stream);
  fake::LetTimePass(10'000);
  EXPECT_EQ(event.Query(), CUDA_ERROR_NOT_READY);
  Synchronize(stream);
  EXPECT_CUDA(event.Query());
}

}  // namespace
}  // namespace stowage::test
