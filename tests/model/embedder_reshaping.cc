// Buffers that move, grow and sleep. Their bytes are checked as any others are.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "gtest/gtest.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_stream.h"

namespace stowage::model {
namespace {

using test::kMiB;

// Bytes that are kept or shareable are real ones even on the fake, and take
// their time. So only a few such buffers are larger than a page.
constexpr uint64_t kMostKeptBytes = 6 * kMiB;
uint64_t ModestSize(uint64_t size) {
  constexpr uint64_t kSmall = 40'000;
  return (size % 29 == 0 ? 2 * kMiB : 0) + 1 + (size - 1) % kSmall;
}

absl::Status SleepKeeping(SleepGroup& group, int device, bool pinned) {
  if (!pinned) {
    STOWAGE_ASSIGN_OR_RETURN(const auto keep, SystemStorage::Create());
    return group.Sleep(keep.get());
  }
  const test::TestStream stream(device);
  STOWAGE_ASSIGN_OR_RETURN(
      const auto keep, PinnedStorage::CreateOnNewPool(device, stream.handle));
  return group.Sleep(keep.get());
}

}  // namespace

void Embedder::Compact(Queue& queue) {
  const absl::Status status = Call([&] { return queue.storage->Compact(); });
  ++queue.flushes;
  if (queue.capturing || !MayLaunch(queue)) {
    EXPECT_EQ(KindOf(status), ErrorKind::kCapturing) << status;
    return;
  }
  EXPECT_OK(status);
  ++queue.compactions;
  queue.unflushed = {};
}

void Embedder::KeepInPlace(uint8_t pick) {
  const BufferPtr buffer = Pick(pick);
  if (buffer == nullptr || !buffer->handle || !IsMine(buffer->owner)) return;
  Queue& owner = *buffer->owner;
  EXPECT_OK(
      Call([&] { return owner.storage->KeepInPlace(buffer->handle->id); }));
  buffer->fixed_address = buffer->fixed_address.value_or(0);
  UseHandle(owner, *buffer, {});
}

void Embedder::AllocatePlaced(const QueuePtr& queue,
                              const Operation& operation) {
  const int device = queue->stream.device;
  const PoolModel& pool = machine_.pools[device];
  if (pool.memory() != Memory::kVirtual) {
    EXPECT_EQ(
        RefusalOf([&] { return queue->storage->Alloc(1, {.max_size = 1}); }),
        ErrorKind::kUnavailable);
    return;
  }
  const bool grows = operation.verb == Verb::kAllocGrowable;
  Buffer wanted{.size = std::max<uint64_t>(operation.value, 1),
                .shareable = operation.verb == Verb::kAllocShareable};
  if (grows ? operation.pick % 4 == 3 : !wanted.shareable) {
    wanted.group = GroupOf(device);
  }
  if (wanted.shareable || wanted.group != nullptr) {
    wanted.size = ModestSize(wanted.size);
  }
  if (grows) {
    wanted.max_size = std::min(wanted.size, pool.capacity());
    wanted.size = wanted.max_size * (operation.pick % 5) / 4;
  }
  Allocate(queue, std::move(wanted), grows || operation.pick % 2 == 0,
           operation.pick / 2);
}

void Embedder::Resize(uint8_t pick, uint32_t manner) {
  const BufferPtr buffer = PickAmong(pick, [&](const Buffer& one) {
    return one.max_size > 0 && one.maker == nullptr && IsMine(one.owner);
  });
  if (buffer == nullptr) return;
  Queue& owner = *buffer->owner;
  const StorageId id = buffer->handle->id;
  const uint64_t size = buffer->max_size * (manner % 16) / 14;
  StorageHandle resized;
  const auto resize = [&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(resized, owner.storage->Resize(id, size));
    return absl::OkStatus();
  };
  if (buffer->asleep() || size > buffer->max_size) {
    EXPECT_EQ(RefusalOf(resize),
              buffer->asleep() ? ErrorKind::kAsleep : ErrorKind::kOutOfRange);
    return;
  }

  // A use would put the owner behind the borrowers, and hide a missing fence.
  const bool resolved = manner / 16 % 2 == 1 && UseHandle(owner, *buffer, {});
  resizing_ = buffer.get();
  const bool done =
      machine_.pools[buffer->device()].Resize(buffer->size, size, resize);
  resizing_ = nullptr;
  if (!done) return;
  // What a shrink gives up is still there until a flush.
  if (resolved && size < buffer->size) {
    Launch(owner, *buffer, *buffer->fixed_address, {});
  }
  EXPECT_EQ(resized.size, size);
  buffer->grown = size - std::min(size, buffer->size - buffer->grown);
  buffer->size = size;
  buffer->handle = resized;
  if (manner / 32 % 2 == 1)
    UseHandle(owner, *buffer, {.writes = manner / 64 % 2 == 1});
  if (manner / 128 % 2 == 0) Flush(owner);
}

const GroupPtr& Embedder::GroupOf(int device) {
  GroupPtr& group = groups_[device];
  if (group == nullptr) {
    group = std::make_shared<Group>(
        Group{SleepGroup::Create(machine_.devices[device], "model").value()});
  }
  return group;
}

void Embedder::Sleep(int device, uint32_t manner) {
  if (groups_[device] == nullptr) return;
  Group& group = *groups_[device];
  if (manner % 16 == 15) {
    // Its buffers stay as they are, awake or asleep.
    std::exchange(groups_[device], nullptr)->group = nullptr;
    return;
  }
  uint64_t live = 0;
  for (const BufferPtr& buffer : buffers_) {
    if (buffer->group.get() == &group && !group.asleep) live += buffer->size;
  }
  const bool keeps = manner % 2 == 1 && live <= kMostKeptBytes;
  group.given_back += machine_.pools[device].Sleep(live, [&] {
    return keeps ? SleepKeeping(*group.group, device, manner / 2 % 4 != 0)
                 : group.group->Sleep(nullptr);
  });
  EXPECT_TRUE(group.group->asleep());
  if (!std::exchange(group.asleep, true) && !keeps) Discard(group);
}

void Embedder::Discard(Group& group) {
  const auto discard = [&](Buffer& buffer) {
    if (buffer.group.get() == &group) buffer.seed = 0;
  };
  for (const BufferPtr& buffer : buffers_) discard(*buffer);
  for (int i = 0; i < kStreams; ++i) {
    for (const Queue::Kept& kept : queues_[i]->kept) discard(*kept.buffer);
  }
  for (const std::weak_ptr<Graph>& weak : std::exchange(group.graphs, {})) {
    if (const auto graph = weak.lock()) graph->lost_its_inputs = true;
  }
}

void Embedder::Wake(int device) {
  if (groups_[device] == nullptr) return;
  Group& group = *groups_[device];
  if (machine_.pools[device].Wake(group.given_back,
                                  [&] { return group.group->Wake(); })) {
    group.asleep = false;
    group.given_back = 0;
  }
  EXPECT_EQ(group.group->asleep(), group.asleep);
}

}  // namespace stowage::model
