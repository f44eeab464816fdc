// Growing, sleeping, compacting and checking through the C interface.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/c_api/c_api_fixture.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 16 * kMiB;

using CReshaping = CApi;
using OwnedGroup =
    std::unique_ptr<stowage_sleep_group, void (*)(stowage_sleep_group*)>;

OwnedGroup NewGroup() {
  stowage_sleep_group* group = nullptr;
  EXPECT_SUCCEEDS(stowage_sleep_group_create(0, "weights", &group));
  return {group, stowage_sleep_group_destroy};
}

TEST_F(CReshaping, AHandleGrowsAndShrinksAtOneAddress) {
  const TestStream stream;
  const OwnedStorage storage = NewStorage(stream);
  const stowage_placement placement{.max_size = 4 * kSize};
  stowage_handle handle{};
  EXPECT_SUCCEEDS(
      stowage_alloc_placed(storage.get(), kSize, &placement, &handle));
  const CUdeviceptr address = AddressOf(storage, handle);
  FillPattern(stream, address, kSize, 1);

  EXPECT_SUCCEEDS(stowage_resize(storage.get(), handle.id, 4 * kSize, &handle));
  EXPECT_EQ(AddressOf(storage, handle), address);
  FillPattern(stream, address + kSize, 3 * kSize, 2);
  EXPECT_EQ(stowage_resize(storage.get(), handle.id, 4 * kSize + 1, &handle),
            STOWAGE_OUT_OF_RANGE);
  stowage_clear_error();
  EXPECT_EQ(handle.size, 4 * kSize);
  EXPECT_SUCCEEDS(stowage_resize(storage.get(), handle.id, kSize, &handle));
  EXPECT_EQ(statistics().live_bytes, kSize);
  EXPECT_EQ(CountWrongBytes(stream, address, kSize, 1), 0);
}

TEST_F(CReshaping, AShrinkSparesSlicesAndTheWorkOnThem) {
  const uint64_t held = statistics().held_bytes;
  const OwnedBuffer buffer = NewPlacedBuffer(0, {.max_size = 8 * kSize});
  EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), 8 * kSize));
  stowage_buffer* tail = nullptr;
  EXPECT_SUCCEEDS(stowage_buffer_slice(buffer.get(), 7 * kSize, kSize, &tail));
  stowage_buffer_resize(buffer.get(), 8 * kSize - 1);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "while a view reaches");
  stowage_buffer_resize(tail, 1);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "not through a slice");
  EXPECT_EQ(RegionOf(buffer).size, 8 * kSize);

  const TestStream unnamed;
  EXPECT_SUCCEEDS(stowage_buffer_lend(tail, nullptr));
  Lag(unnamed, std::chrono::milliseconds(20));
  FillPattern(unnamed, AddressOf(buffer) + 7 * kSize, kSize, 1);
  stowage_buffer_destroy(tail);
  EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), kSize));
  EXPECT_FALSE(IsBusy(unnamed));
  EXPECT_EQ(statistics().live_bytes, kSize);
  stowage_empty_cache();
  EXPECT_LE(statistics().held_bytes, held + 4 * kSize);
}

TEST_F(CReshaping, CompactingKeepsHandlesAndWhatIsKeptInPlace) {
  constexpr uint64_t kPiece = 512 * kKiB;
  const TestStream stream;
  const OwnedStorage storage = NewStorage(stream);
  std::vector<stowage_handle> handles(512);
  for (stowage_handle& handle : handles) {
    EXPECT_SUCCEEDS(stowage_alloc(storage.get(), kPiece, &handle));
    FillPattern(stream, AddressOf(storage, handle), kPiece, handle.id);
  }
  std::erase_if(handles, [&](stowage_handle handle) {
    return handle.id % 8 != 0 &&
           stowage_dealloc(storage.get(), handle.id) == STOWAGE_OK;
  });
  const CUdeviceptr fixed = AddressOf(storage, handles.back());
  EXPECT_SUCCEEDS(stowage_keep_in_place(storage.get(), handles.back().id));
  const uint64_t held = statistics().held_bytes;

  EXPECT_SUCCEEDS(stowage_compact(storage.get()));
  EXPECT_LT(statistics().held_bytes, held / 2);
  EXPECT_EQ(AddressOf(storage, handles.back()), fixed);
  for (const stowage_handle handle : handles) {
    VerifyPattern(stream, AddressOf(storage, handle), kPiece, handle.id);
  }
}

TEST_F(CReshaping, EveryKindOfMemberSleepsAndWakesWithItsContents) {
  const TestStream stream;
  const OwnedStorage storage = NewStorage(stream);
  const uint64_t held = statistics().held_bytes;
  const OwnedGroup group = NewGroup();
  const stowage_placement placement{.group = group.get()};
  stowage_handle handle{};
  EXPECT_SUCCEEDS(
      stowage_alloc_placed(storage.get(), kSize, &placement, &handle));
  void* pointer = stowage_malloc_placed(kSize, 0, stream.handle, &placement);
  const OwnedBuffer buffer = NewPlacedBuffer(kSize, placement);
  stowage_graph_heap* heap = nullptr;
  EXPECT_SUCCEEDS(stowage_graph_heap_create_in(group.get(), &heap));
  TestGraph graph(stream);
  const auto temporary =
      AddressOf(stowage_graph_heap_malloc(heap, kSize, stream.handle));
  VerifyPattern(stream, temporary, kSize, temporary);
  EXPECT_EQ(graph.End(), CUDA_SUCCESS);
  const CUdeviceptr members[] = {AddressOf(storage, handle), AddressOf(pointer),
                                 AddressOf(buffer), temporary};
  for (const auto member : members) FillPattern(stream, member, kSize, member);

  stowage_pool* pinned = nullptr;
  EXPECT_SUCCEEDS(stowage_pinned_pool(0, &pinned));
  EXPECT_SUCCEEDS(stowage_sleep(group.get(), pinned));
  int asleep = 0;
  EXPECT_SUCCEEDS(stowage_is_asleep(group.get(), &asleep));
  EXPECT_EQ(asleep, 1);
  EXPECT_EQ(statistics().held_bytes, held);
  stowage_fill(storage.get(), handle, 0);
  ExpectError(STOWAGE_ASLEEP, "weights");
  stowage_buffer_fill(buffer.get(), 0);
  ExpectError(STOWAGE_ASLEEP, "weights");
  stowage_buffer_lend(buffer.get(), nullptr);
  ExpectError(STOWAGE_ASLEEP, "weights");
  EXPECT_EQ(stowage_malloc_placed(1, 0, stream.handle, &placement), nullptr);
  ExpectError(STOWAGE_ASLEEP, "weights");
  EXPECT_EQ(stowage_graph_heap_malloc(heap, 1, stream.handle), nullptr);
  ExpectError(STOWAGE_ASLEEP, "weights");

  EXPECT_SUCCEEDS(stowage_wake(group.get()));
  graph.Launch(stream);
  for (const auto member : members) {
    EXPECT_EQ(CountWrongBytes(stream, member, kSize, member), 0);
  }
  stowage_free(pointer, 0, 0, stream.handle);
  stowage_graph_heap_destroy(heap);
  stowage_empty_cache();
  EXPECT_LT(statistics().held_bytes, held + 4 * kSize);
}

TEST_F(CReshaping, NoSleepOrShrinkTakesMemoryFromUnderAFill) {
  const OwnedGroup group = NewGroup();
  const OwnedBuffer buffer =
      NewPlacedBuffer(kMiB, {.max_size = kMiB, .group = group.get()});
  std::atomic<bool> done = false;
  std::thread filler([&] {
    while (!done) {
      EXPECT_THAT(
          stowage_buffer_fill(buffer.get(), 1),
          ::testing::AnyOf(STOWAGE_OK, STOWAGE_ASLEEP, STOWAGE_OUT_OF_RANGE));
    }
  });
  for (int round = 0; round < 100; ++round) {
    EXPECT_SUCCEEDS(stowage_sleep(group.get(), nullptr));
    EXPECT_SUCCEEDS(stowage_wake(group.get()));
    if (stowage_buffer_resize(buffer.get(), 0) != STOWAGE_OK) {
      ExpectError(STOWAGE_INVALID_ARGUMENT, "cannot shrink");
    }
    stowage_empty_cache();
    EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), kMiB));
  }
  done = true;
  filler.join();
}

class CFullPool : public CApi {
 protected:
  // Leaves no room. The next shortage runs `handler`, and then has `room`.
  void OnShortage(uint64_t room, const std::function<void()>& handler) {
    stowage_empty_cache();
    const uint64_t held = statistics().held_bytes;
    EXPECT_SUCCEEDS(stowage_pool_set_limit(pool_, held));
    handler_ = [=, this] {
      stowage_pool_set_out_of_memory_handler(pool_, nullptr, nullptr);
      EXPECT_SUCCEEDS(stowage_pool_set_limit(pool_, held + room));
      handler();
    };
    const auto call = [](uint64_t, void* self) {
      static_cast<CFullPool*>(self)->handler_();
      return 1;
    };
    EXPECT_SUCCEEDS(stowage_pool_set_out_of_memory_handler(pool_, call, this));
  }

 private:
  std::function<void()> handler_;
};

TEST_F(CFullPool, AHandlerMayWaitForAThreadThatUsesThePool) {
  const OwnedBuffer cache = NewPlacedBuffer(4 * kSize, {.max_size = 4 * kSize});
  OnShortage(0, [&] {
    std::thread([&] {
      EXPECT_SUCCEEDS(stowage_buffer_resize(cache.get(), 0));
    }).join();
  });
  EXPECT_NE(NewBuffer(stowage_device_pool, kSize), nullptr);
  EXPECT_EQ(RegionOf(cache).size, 0);
}

TEST_F(CFullPool, ASleepThatWaitsItsTurnLeavesTheKeepingPoolToAHandler) {
  stowage_pool* pinned = nullptr;
  EXPECT_SUCCEEDS(stowage_pinned_pool(0, &pinned));
  const OwnedGroup waking = NewGroup();
  const OwnedGroup other = NewGroup();
  const OwnedBuffer small = NewPlacedBuffer(kSize, {.group = waking.get()});
  EXPECT_SUCCEEDS(stowage_sleep(waking.get(), pinned));
  const OwnedBuffer large = NewPlacedBuffer(2 * kSize, {.group = other.get()});
  std::thread sleeper;
  OnShortage(0, [&] {
    sleeper = std::thread(
        [&] { EXPECT_SUCCEEDS(stowage_sleep(waking.get(), pinned)); });
    // Only gives the other thread a head start.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_SUCCEEDS(stowage_sleep(other.get(), pinned));
  });
  EXPECT_SUCCEEDS(stowage_wake(waking.get()));
  ASSERT_TRUE(sleeper.joinable());
  sleeper.join();
}

TEST_F(CFullPool, AFailedGrowKeepsItsHandlersShrink) {
  const OwnedBuffer other = NewPlacedBuffer(4 * kSize, {.max_size = 4 * kSize});
  const OwnedBuffer buffer = NewPlacedBuffer(kSize, {.max_size = 4 * kSize});
  OnShortage(0,
             [&] { EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), 0)); });
  EXPECT_EQ(stowage_buffer_resize(buffer.get(), 4 * kSize),
            STOWAGE_OUT_OF_MEMORY);
  stowage_clear_error();
  EXPECT_EQ(RegionOf(buffer).size, 0);
}

TEST_F(CFullPool, AGrowKeepsItsHandlersLargerOne) {
  const OwnedBuffer other = NewPlacedBuffer(4 * kSize, {.max_size = 4 * kSize});
  const OwnedBuffer buffer = NewPlacedBuffer(0, {.max_size = 4 * kSize});
  OnShortage(8 * kSize, [&] {
    EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), 4 * kSize));
  });
  EXPECT_SUCCEEDS(stowage_buffer_resize(buffer.get(), kSize));
  stowage_empty_cache();
  EXPECT_EQ(RegionOf(buffer).size, 4 * kSize);
  EXPECT_SUCCEEDS(stowage_buffer_fill(buffer.get(), 1));
}

TEST_F(CApi, ThePoolIsNotCheckedUnlessAskedFor) {
  int checked = 1;
  EXPECT_SUCCEEDS(stowage_is_checked(0, &checked));
  EXPECT_EQ(checked, stowage_check_writes(0) != STOWAGE_UNAVAILABLE);
  stowage_clear_error();
}

TEST_F(CReshaping, WhatCannotBePlacedSaysSo) {
  const stowage_placement growing{.max_size = kSize};
  EXPECT_EQ(stowage_malloc_placed(1, 0, nullptr, &growing), nullptr);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "max_size");
  EXPECT_EQ(stowage_malloc_placed(1, 0, nullptr, nullptr), nullptr);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "`placement` is null");

  stowage_storage* system = nullptr;
  EXPECT_SUCCEEDS(stowage_system_storage_create(256, &system));
  stowage_handle handle{};
  stowage_alloc_placed(system, 1, &growing, &handle);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "takes no placement");
  stowage_storage_destroy(system);

  stowage_pool* pinned = nullptr;
  stowage_buffer* buffer = nullptr;
  EXPECT_SUCCEEDS(stowage_pinned_pool(0, &pinned));
  stowage_buffer_create_placed(pinned, 1, &growing, &buffer);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "only a device's pool");
}

TEST(CChecking, AnOverrunIsReportedOnce) {
  if (OnRealGpu() && !TestDriverStatus().ok()) GTEST_SKIP() << "needs a GPU";
  ExpectPassesInNewProcess([] {
    setenv("STOWAGE_CHECK", "1", 1);  // NOLINT: no other thread has started.
    KernelsOf(0);
    void* pointer = stowage_malloc(1000, 0, nullptr);
    FillPattern({}, AddressOf(pointer), 1000, 1);
    EXPECT_SUCCEEDS(stowage_check_writes(0));
    FillPattern({}, AddressOf(pointer), 1004, 1);
    int checked = 0;
    EXPECT_SUCCEEDS(stowage_is_checked(0, &checked));
    EXPECT_EQ(checked, 1);
    stowage_check_writes(0);
    ExpectError(STOWAGE_STRAY_WRITE, "past its end");
    EXPECT_SUCCEEDS(stowage_check_writes(0));
  });
}

}  // namespace
}  // namespace stowage::test
