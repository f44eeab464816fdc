// The C interface on a device. program_test.c covers it on system memory.

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <new>
#include <stdexcept>
#include <thread>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/c_api/c_api_fixture.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 16 * kMiB;
constexpr stowage_launch_shape kShape = {{128, 1, 1}, {256, 1, 1}, 0};

stowage_argument Bytes(const uint64_t& word) {
  return {STOWAGE_ARGUMENT_BYTES, {.bytes = &word}};
}

TEST_F(CApi, PointersAndHandlesShareOnePoolThatEmptyCacheReturns) {
  const TestStream stream;
  stowage_storage* storage = nullptr;
  stowage_handle handle = {};
  EXPECT_SUCCEEDS(stowage_cuda_storage_create(0, stream.handle, 256, &storage));
  EXPECT_SUCCEEDS(stowage_alloc(storage, kSize, &handle));
  void* pointer = stowage_malloc(kSize + 1, 0, stream.handle);
  EXPECT_EQ(AddressOf(pointer) % 256, 0);
  EXPECT_EQ(statistics().live_bytes, 2 * kSize + 1);
  const uint64_t held = statistics().held_bytes;

  stowage_free(pointer, /*size=*/12345, 0, stream.handle);
  EXPECT_EQ(statistics().live_bytes, kSize);
  stowage_storage_destroy(storage);
  stowage_empty_cache();
  EXPECT_LE(statistics().held_bytes, held - 2 * kSize);
}

TEST_F(CApi, SizeZeroAndNullPointersAreNoErrors) {
  EXPECT_EQ(stowage_malloc(0, 0, nullptr), nullptr);
  for (const int device : {0, 99}) {
    stowage_free(nullptr, 0, device, nullptr);
    EXPECT_SUCCEEDS(stowage_record_stream(nullptr, device, nullptr));
  }
  stowage_storage_destroy(nullptr);
  stowage_graph_group_destroy(nullptr);
}

TEST_F(CApi, AnUnknownPointerIsReportedAndChangesNothing) {
  char* pointer = static_cast<char*>(stowage_malloc(kSize, 0, nullptr));
  FillPattern({}, AddressOf(pointer), kSize, 1);
  stowage_free(pointer + 256, kSize, 0, nullptr);
  ExpectError(STOWAGE_NEVER_ISSUED, "not a live allocation");
  for (const int device : {1, -1, 1 << 20}) {
    stowage_free(pointer, kSize, device, nullptr);
    ExpectError(STOWAGE_NEVER_ISSUED, "not a live allocation");
  }
  EXPECT_EQ(statistics().live_bytes, kSize);
  EXPECT_EQ(CountWrongBytes({}, AddressOf(pointer), kSize, 1), 0);

  stowage_free(pointer, kSize, 0, nullptr);
  stowage_free(pointer, kSize, 0, nullptr);
  ExpectError(STOWAGE_NEVER_ISSUED, "not a live allocation");
  EXPECT_EQ(stowage_record_stream(pointer, 0, nullptr), STOWAGE_NEVER_ISSUED);
  stowage_clear_error();
}

TEST_F(CApi, AFailedMallocGivesNullAndItsCause) {
  EXPECT_EQ(stowage_malloc(1, -1, nullptr), nullptr);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "no CUDA device -1");
  EXPECT_EQ(stowage_malloc(SIZE_MAX, 0, nullptr), nullptr);
  ExpectError(STOWAGE_NEVER_FITS, "never fit");

  FailNthCall(1, CUDA_ERROR_UNKNOWN, DriverCall::kMemCreate);
  EXPECT_EQ(stowage_malloc(1024 * kMiB, 0, nullptr), nullptr);
  EXPECT_EQ(stowage_last_error().cuda_code, CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(stowage_last_error().errno_code, 0);
  ExpectError(STOWAGE_DRIVER_ERROR, "cuMemCreate failed: CUDA_ERROR_UNKNOWN");
}

TEST_F(CApi, NoExceptionCrosses) {
  const uint64_t limit = statistics().held_bytes + kSize;
  EXPECT_SUCCEEDS(stowage_pool_set_limit(pool_, limit));
  void* pointer = stowage_malloc(kSize, 0, nullptr);
  const auto malloc_with = [&](stowage_out_of_memory_handler handler) {
    stowage_pool_set_out_of_memory_handler(pool_, handler, nullptr);
    EXPECT_EQ(stowage_malloc(limit, 0, nullptr), nullptr);
  };
  malloc_with([](uint64_t, void*) -> int { throw std::runtime_error("oops"); });
  ExpectError(STOWAGE_OTHER_ERROR, "oops");
  malloc_with([](uint64_t, void*) -> int { throw std::bad_alloc(); });
  ExpectError(STOWAGE_OUT_OF_MEMORY, "host");
  malloc_with([](uint64_t, void*) -> int { throw 1; });
  ExpectError(STOWAGE_OTHER_ERROR, "unknown exception");
  stowage_free(pointer, kSize, 0, nullptr);
}

TEST_F(CApi, ARecordedStreamHoldsBackReuse) {
  const TestStream owner;
  const TestStream user;
  void* pointer = stowage_malloc(kSize, 0, owner.handle);
  FillPattern(owner, AddressOf(pointer), kSize, 1);
  Synchronize(owner);
  EXPECT_SUCCEEDS(stowage_record_stream(pointer, 0, user.handle));
  Lag(user, std::chrono::milliseconds(30));
  VerifyPattern(user, AddressOf(pointer), kSize, 1);
  stowage_free(pointer, kSize, 0, owner.handle);
  void* next = stowage_malloc(kSize, 0, owner.handle);
  FillPattern(owner, AddressOf(next), kSize, 2);
  Synchronize(owner);
  stowage_free(next, kSize, 0, owner.handle);
}

TEST_F(CApi, ThreadsShareOneStream) {
  const TestStream stream;
  std::vector<std::jthread> threads(4);
  for (uint64_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      for (uint64_t size = 1; size < 4 * kMiB; size += size / 16 + 1) {
        void* pointer = stowage_malloc(size, 0, stream.handle);
        ASSERT_NE(pointer, nullptr) << stowage_last_error().message;
        FillPattern(stream, AddressOf(pointer), size, seed);
        VerifyPattern(stream, AddressOf(pointer), size, seed);
        stowage_free(pointer, size, 0, stream.handle);
      }
    });
  }
}

TEST_F(CApi, LaunchesTakeHandlesBindingsAndScalars) {
  const TestStream stream;
  stowage_storage* storage = nullptr;
  stowage_handle from = {};
  stowage_handle to = {};
  stowage_resource source = {};
  stowage_resource target = {};
  EXPECT_SUCCEEDS(stowage_cuda_storage_create(0, stream.handle, 256, &storage));
  EXPECT_SUCCEEDS(stowage_alloc(storage, kSize, &from));
  EXPECT_SUCCEEDS(stowage_get(storage, from, &source));
  FillPattern(stream, source.pointer, kSize, 3);
  EXPECT_SUCCEEDS(stowage_dealloc(storage, from.id));
  EXPECT_SUCCEEDS(stowage_alloc(storage, kSize, &to));
  EXPECT_SUCCEEDS(stowage_get(storage, to, &target));
  std::array<stowage_argument, 3> arguments = {
      stowage_argument{STOWAGE_ARGUMENT_HANDLE, {.handle = to}},
      {STOWAGE_ARGUMENT_BINDING, {.binding = source.binding}},
      Bytes(kSize)};
  void** parameters = nullptr;
  ASSERT_EQ(stowage_kernel_arguments(storage, arguments.data(), 3, &parameters),
            STOWAGE_OK);
  EXPECT_EQ(*static_cast<uint64_t*>(parameters[0]), target.pointer);
  EXPECT_EQ(*static_cast<uint64_t*>(parameters[1]), source.pointer);
  EXPECT_EQ(*static_cast<uint64_t*>(parameters[2]), kSize);

  const auto launch = [&] {
    return stowage_launch(storage, KernelsOf(0).copy, &kShape, arguments.data(),
                          arguments.size());
  };
  EXPECT_SUCCEEDS(launch());
  EXPECT_EQ(CountWrongBytes(stream, target.pointer, kSize, 3), 0);
  launch();
  ExpectError(STOWAGE_STALE_BINDING, "argument 1");
  arguments[2].as.bytes = nullptr;
  launch();
  ExpectError(STOWAGE_INVALID_ARGUMENT, "argument 2: its bytes are null");
  arguments[0].kind = 0;
  launch();
  ExpectError(STOWAGE_INVALID_ARGUMENT, "argument 0: its kind");
  stowage_storage_destroy(storage);
}

TEST_F(CApi, EveryNullArgumentIsAnError) {
  stowage_storage* storage = nullptr;
  EXPECT_SUCCEEDS(stowage_cuda_storage_create(0, nullptr, 256, &storage));
  CUfunction kernel = KernelsOf(0).lag;
  stowage_handle handle = {};
  stowage_resource resource = {};
  stowage_statistics figures = {};
  uint64_t number = 0;
  void** parameters = nullptr;
  const std::array results = {
      stowage_cuda_storage_create(0, nullptr, 256, nullptr),
      stowage_system_storage_create(256, nullptr),
      stowage_storage_alignment(nullptr, &number),
      stowage_storage_alignment(storage, nullptr),
      stowage_alloc(nullptr, 1, &handle),
      stowage_alloc(storage, 1, nullptr),
      stowage_get(nullptr, handle, &resource),
      stowage_get(storage, handle, nullptr),
      stowage_dealloc(nullptr, 1),
      stowage_flush(nullptr),
      stowage_handle_slice(handle, 0, 0, nullptr),
      stowage_handle_drop_front(handle, 0, nullptr),
      stowage_handle_drop_back(handle, 0, nullptr),
      stowage_kernel_arguments(nullptr, nullptr, 0, &parameters),
      stowage_kernel_arguments(storage, nullptr, 1, &parameters),
      stowage_kernel_arguments(storage, nullptr, 0, nullptr),
      stowage_launch(nullptr, kernel, &kShape, nullptr, 0),
      stowage_launch(storage, nullptr, &kShape, nullptr, 0),
      stowage_launch(storage, kernel, nullptr, nullptr, 0),
      stowage_device_pool(0, nullptr),
      stowage_storage_pool(nullptr, &pool_),
      stowage_storage_pool(storage, nullptr),
      stowage_pool_statistics(nullptr, &figures),
      stowage_pool_statistics(pool_, nullptr),
      stowage_pool_reset_peaks(nullptr),
      stowage_pool_set_limit(nullptr, 1),
      stowage_pool_limit(nullptr, &number),
      stowage_pool_limit(pool_, nullptr),
      stowage_pool_preallocate(nullptr, 1),
      stowage_pool_trim(nullptr),
      stowage_pool_set_out_of_memory_handler(nullptr, nullptr, nullptr),
      stowage_device_count(nullptr),
      stowage_graph_group_create(nullptr)};
  EXPECT_THAT(results, ::testing::Each(STOWAGE_INVALID_ARGUMENT));
  ExpectError(STOWAGE_INVALID_ARGUMENT, "`group` is null");
  EXPECT_EQ(statistics().live_bytes, 0);
  stowage_storage_destroy(storage);
}

TEST_F(CApi, GraphsShareMemoryUntilTheirStreamLeavesTheGroup) {
  const TestStream stream;
  std::deque<TestGraph> graphs;
  const auto capture_a_temporary = [&] {
    TestGraph& graph = graphs.emplace_back(stream);
    void* pointer = stowage_malloc(kSize, 0, stream.handle);
    FillPattern(stream, AddressOf(pointer), kSize, graphs.size());
    VerifyPattern(stream, AddressOf(pointer), kSize, graphs.size());
    stowage_free(pointer, kSize, 0, stream.handle);
    EXPECT_CUDA(graph.End());
    graph.Launch(stream);
    return pointer;
  };
  stowage_graph_group* group = nullptr;
  EXPECT_SUCCEEDS(stowage_graph_group_create(&group));
  EXPECT_SUCCEEDS(stowage_set_graph_group(0, stream.handle, group));
  stowage_graph_group_destroy(group);
  void* shared = capture_a_temporary();
  EXPECT_EQ(capture_a_temporary(), shared);
  EXPECT_SUCCEEDS(stowage_set_graph_group(0, stream.handle, nullptr));
  EXPECT_NE(capture_a_temporary(), shared);
}

TEST_F(CApi, APeerDeviceReadsAPointer) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  int count = 0;
  EXPECT_SUCCEEDS(stowage_device_count(&count));
  EXPECT_EQ(count, DeviceCount());
  void* pointer = stowage_malloc(kSize, 1, nullptr);
  FillPattern({nullptr, 1}, AddressOf(pointer), kSize, 5);
  Synchronize({nullptr, 1});
  EXPECT_SUCCEEDS(stowage_enable_peer_access(1, 0));
  EXPECT_EQ(CountWrongBytes({}, AddressOf(pointer), kSize, 5), 0);
  stowage_free(pointer, kSize, 1, nullptr);
  stowage_enable_peer_access(0, count);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "no CUDA device");
}

TEST_F(CApi, AForkedChildGetsErrorsAndMakesNoDriverCall) {
  void* pointer = stowage_malloc(kSize, 0, nullptr);
  ExpectPassesInForkedChild([&] {
    const int64_t calls = CallCount();
    stowage_free(pointer, kSize, 0, nullptr);
    EXPECT_SUCCEEDS(stowage_free_sync(pointer, 0));
    EXPECT_SUCCEEDS(stowage_last_error().kind);
    for (const int device : {0, 1}) {
      EXPECT_EQ(stowage_malloc(1, device, nullptr), nullptr);
      ExpectError(STOWAGE_UNAVAILABLE, "fork");
    }
    stowage_empty_cache();
    ExpectError(STOWAGE_UNAVAILABLE, "fork");
    EXPECT_EQ(CallCount(), calls);
  });
  stowage_free(pointer, kSize, 0, nullptr);
}

// The fake has shut down by the time that the handler runs.
TEST(CApiAtExit, StaticDestructorsMayFree) {
  if (OnRealGpu() && !TestDriverStatus().ok()) GTEST_SKIP() << "needs a GPU";
  ExpectPassesInNewProcess([] {
    static void* pointer = nullptr;
    static stowage_storage* storage = nullptr;
    std::atexit([] {
      stowage_free(pointer, kSize, 0, nullptr);
      stowage_storage_destroy(storage);
      stowage_empty_cache();
    });
    pointer = stowage_malloc(kSize, 0, nullptr);
    EXPECT_NE(pointer, nullptr);
    EXPECT_SUCCEEDS(stowage_cuda_storage_create(0, nullptr, 256, &storage));
  });
}

}  // namespace
}  // namespace stowage::test
