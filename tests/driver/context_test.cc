#include "stowage/cuda_backend/context.h"

#include <array>
#include <climits>
#include <cstdint>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {
namespace {

using ::testing::Each;
using enum ErrorKind;

using ContextTest = CudaTest;

CUstreamCaptureMode ExchangeMode(CUstreamCaptureMode mode) {
  EXPECT_CUDA(RawDriver().ThreadExchangeStreamCaptureMode(&mode));
  return mode;
}

TEST_F(ContextTest, IsThePrimaryContextAndIsMadeAtFirstUse) {
  ExpectPassesInNewProcess([] {
    EXPECT_FALSE(Context::Exists(0));
    EXPECT_EQ(CallCount(), 0);
    ASSERT_OK_AND_ASSIGN(const int count, Context::DeviceCount());
    EXPECT_EQ(count, DeviceCount());
    EXPECT_FALSE(Context::Exists(0));

    ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
    EXPECT_TRUE(Context::Exists(0));
    EXPECT_FALSE(Context::Exists(1));
    EXPECT_EQ(context->device(), 0);
    EXPECT_EQ(context->handle(), RawContext(0));
    EXPECT_EQ(CurrentContext(), nullptr);
  });
}

TEST_F(ContextTest, ThreadsThatRaceToTheFirstUseShareOne) {
  ExpectPassesInNewProcess([] {
    std::array<const Context*, 8> contexts = {};
    std::latch start(contexts.size());
    std::vector<std::jthread> threads;
    threads.reserve(contexts.size());
    for (const Context*& context : contexts) {
      threads.emplace_back([&] {
        start.arrive_and_wait();
        ASSERT_OK_AND_ASSIGN(context, Context::Get(0));
      });
    }
    threads.clear();
    EXPECT_THAT(contexts, Each(contexts[0]));
    EXPECT_EQ(CallCount(DriverCall::kDevicePrimaryCtxRetain), 1);
  });
}

TEST_F(ContextTest, AFailureToMakeItIsNotRemembered) {
  ExpectPassesInNewProcess([] {
    FailNthCall(1, CUDA_ERROR_UNKNOWN, DriverCall::kDeviceGetCount);
    EXPECT_THAT(Context::Get(0), FailsWith(kDriver, "cuDeviceGetCount"));
    FailNthCall(1, CUDA_ERROR_OUT_OF_MEMORY,
                DriverCall::kDevicePrimaryCtxRetain);
    EXPECT_THAT(Context::Get(0), FailsWith(kOutOfMemory));
    EXPECT_FALSE(Context::Exists(0));
    EXPECT_OK(Context::Get(0));
  });
}

TEST_F(ContextTest, ABadDeviceNumberIsNamed) {
  for (const int device : {-1, DeviceCount(), INT_MIN, INT_MAX}) {
    EXPECT_THAT(
        Context::Get(device),
        FailsWith(kInvalidArgument, "device " + std::to_string(device)));
    EXPECT_FALSE(Context::Exists(device));
  }
}

TEST_F(ContextTest, AScopeLeavesNoContextIfItFoundNone) {
  ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
  {
    const ScopedContext scope(*context);
    EXPECT_OK(scope.status());
    EXPECT_EQ(CurrentContext(), context->handle());
  }
  EXPECT_EQ(CurrentContext(), nullptr);
}

TEST_F(ContextTest, AScopePutsBackAnotherDevicesContext) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
  const OnDevice on_device(1);
  {
    const ScopedContext scope(*context);
    EXPECT_EQ(CurrentContext(), context->handle());
  }
  EXPECT_EQ(CurrentContext(), RawContext(1));
}

TEST_F(ContextTest, AScopeOnlyLooksIfTheContextIsCurrent) {
  ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
  const OnDevice on_device(0);
  const int64_t calls = CallCount();
  EXPECT_OK(ScopedContext(*context).status());
  EXPECT_EQ(CallCount() - calls, 1);
  EXPECT_EQ(CurrentContext(), context->handle());
}

TEST_F(ContextTest, AScopeThatFailsChangesNothing) {
  ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
  const int64_t pops = CallCount(DriverCall::kCtxPopCurrent);
  for (const int call : {1, 2}) {
    FailNthCall(call, CUDA_ERROR_UNKNOWN);
    EXPECT_THAT(ScopedContext(*context).status(), FailsWith(kDriver));
  }
  EXPECT_EQ(CallCount(DriverCall::kCtxPopCurrent), pops);
}

TEST_F(ContextTest, RelaxedCaptureModePutsBackTheCallersMode) {
  ExchangeMode(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  {
    const RelaxedCaptureMode relaxed(RawDriver());
    EXPECT_EQ(ExchangeMode(CU_STREAM_CAPTURE_MODE_RELAXED),
              CU_STREAM_CAPTURE_MODE_RELAXED);
  }
  EXPECT_EQ(ExchangeMode(CU_STREAM_CAPTURE_MODE_GLOBAL),
            CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

TEST_F(ContextTest, AForkedChildGetsErrorsAndMakesNoDriverCall) {
  ASSERT_OK_AND_ASSIGN(const Context* context, Context::Get(0));
  ExpectPassesInForkedChild([&] {
    const int64_t calls = CallCount();
    EXPECT_THAT(Context::Get(0), FailsWith(kUnavailable, "forked"));
    EXPECT_THAT(ScopedContext(*context).status(),
                FailsWith(kUnavailable, "forked"));
    {
      const RelaxedCaptureMode relaxed(context->driver());
    }
    EXPECT_EQ(CallCount(), calls);
  });
}

}  // namespace
}  // namespace stowage::test
