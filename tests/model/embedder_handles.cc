// With handles the library does all the ordering: work on a buffer runs in the
// order in which it was launched, on whichever streams.

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_kernels.h"

namespace stowage::model {
namespace {

using ::testing::AnyOf;

constexpr size_t kMostKept = 16;

absl::Status AddressOf(CudaStorage& storage, const KernelArgument& argument,
                       CUdeviceptr& address) {
  STOWAGE_ASSIGN_OR_RETURN(void** slots, storage.KernelArguments({argument}));
  address = *static_cast<const CUdeviceptr*>(slots[0]);
  return absl::OkStatus();
}

}  // namespace

// No stream can wait for one that is in a capture without it.
bool Embedder::Resolved(const Queue& queue, const absl::Status& status) const {
  const bool excused = KindOf(status) == ErrorKind::kCapturing &&
                       (machine_.has_threads || capture_ != nullptr);
  EXPECT_TRUE(status.ok() || excused)
      << "on stream " << queue.stream.handle << ": " << status;
  return status.ok();
}

bool Embedder::UseHandle(Queue& queue, Buffer& buffer, const Access& access) {
  if (buffer.asleep() && MayLaunch(queue)) {
    const absl::Status status =
        Call([&] { return queue.storage->Get(*buffer.handle).status(); });
    EXPECT_TRUE(KindOf(status) == ErrorKind::kAsleep ||
                !Resolved(queue, status))
        << "a sleeping buffer was resolved";
  }
  if (!MayLaunchOn(queue, buffer)) return false;
  CudaStorage& storage = *queue.storage;
  const uint64_t skip =
      access.writes ? 0 : buffer.size * access.drop_front / 16;
  const uint64_t rest = access.writes ? 0 : buffer.size * access.drop_back / 16;
  const StorageHandle slice = *buffer.handle->DropFront(skip)->DropBack(rest);

  if (access.way == Way::kLaunchHelper && !access.writes && buffer.seed != 0 &&
      buffer.grown == 0) {
    const test::TestKernels& kernels = test::KernelsOf(queue.stream.device);
    if (queue.capturing) NoteCaptured(buffer);
    queue.bindings += 2;
    ++queue.flushes;
    queue.unflushed = {};
    return Resolved(
        queue, Call([&] {
          return stowage::Launch(
              storage, kernels.verify, {},
              {slice, slice.size, test::PatternStart(buffer.seed) + skip,
               kernels.wrong_bytes});
        }));
  }

  CUdeviceptr address = 0;
  const auto resolve = [&]() -> absl::Status {
    ++queue.bindings;
    if (access.way == Way::kArguments) {
      return AddressOf(storage, slice, address);
    }
    STOWAGE_ASSIGN_OR_RETURN(const auto resource, storage.Get(slice));
    address = resource.pointer;
    // A graph keeps only what went through the launch-argument call.
    if (access.way == Way::kGet && !queue.capturing) return absl::OkStatus();
    return AddressOf(storage, resource, address);
  };
  if (!Resolved(queue, Call(resolve))) return false;
  if (buffer.owner.get() == &queue) {
    EXPECT_EQ((address - skip) % storage.alignment(), 0);
  }
  if (buffer.fixed_address == 0) buffer.fixed_address = address - skip;
  EXPECT_EQ(address - skip, buffer.fixed_address.value_or(address - skip));
  Launch(queue, buffer, address - skip, access);
  if (access.flushes) Flush(queue);
  return true;
}

// A write that is not allowed becomes a check.
void Embedder::Launch(Queue& queue, Buffer& buffer, CUdeviceptr address,
                      const Access& access) {
  if (queue.capturing) NoteCaptured(buffer);
  if (access.writes && !buffer.read_only) {
    buffer.seed = ++last_seed_;
    buffer.grown = 0;
    test::FillPattern(queue.stream, address, buffer.size, buffer.seed);
    return;
  }
  if (buffer.seed == 0) return;
  const uint64_t size = buffer.size - buffer.grown;
  const uint64_t skip = access.writes ? 0 : size * access.drop_front / 16;
  const uint64_t rest = access.writes ? 0 : size * access.drop_back / 16;
  test::VerifyPattern(queue.stream, address + skip, size - skip - rest,
                      buffer.seed, skip);
}

void Embedder::Dealloc(Queue& through, Buffer& buffer) {
  last_freed_ = buffer.handle->id;
  if (buffer.imported) {
    // Its end is a flush of it alone, and cannot be tried again.
    test::StopFailing();
    buffer.imported.reset();
    ++buffer.owner->flushes;
    return;
  }
  EXPECT_OK(Call([&] { return through.storage->Dealloc(last_freed_); }));
  buffer.owner->unflushed.Add(buffer.size);
}

void Embedder::Flush(Queue& queue) {
  EXPECT_OK(Call([&] { return queue.storage->Flush(); }));
  ++queue.flushes;
  queue.unflushed = {};
}

void Embedder::Resolve(Queue& queue, const BufferPtr& buffer) {
  if (!buffer->handle || buffer->maker != nullptr || buffer->asleep()) return;
  StorageResource resource;
  const auto get = [&]() -> absl::Status {
    ++queue.bindings;
    STOWAGE_ASSIGN_OR_RETURN(resource, queue.storage->Get(*buffer->handle));
    return absl::OkStatus();
  };
  if (!Resolved(queue, Call(get))) return;
  if (queue.kept.size() == kMostKept) queue.kept.erase(queue.kept.begin());
  queue.kept.push_back({resource.binding, buffer, queue.bindings, queue.flushes,
                        queue.compactions});
}

// The binding is good until a flush or a lap of the ring, whatever has become
// of its buffer. After that it is good or it is refused.
void Embedder::LaunchLate(Queue& queue, uint8_t pick, bool writes) {
  if (queue.kept.empty()) return;
  const Queue::Kept& kept = queue.kept.rbegin()[pick % queue.kept.size()];
  if (!MayLaunchOn(queue, *kept.buffer)) return;
  CUdeviceptr address = 0;
  const absl::Status status =
      Call([&] { return AddressOf(*queue.storage, kept.binding, address); });
  if (queue.compactions != kept.compactions) {
    EXPECT_EQ(KindOf(status), ErrorKind::kStaleBinding) << status;
  }
  const bool may_be_stale = queue.flushes != kept.flushes ||
                            queue.bindings - kept.bindings >= kBindingRingSize;
  if (may_be_stale && KindOf(status) == ErrorKind::kStaleBinding) return;
  if (Resolved(queue, status)) {
    Launch(queue, *kept.buffer, address, {.writes = writes});
  }
}

// Enough rounds give the thread its lock, lap the ring, or overflow the frees
// that may wait.
void Embedder::Churn(Queue& queue, uint32_t manner) {
  constexpr uint64_t kSize = 100;
  const uint64_t rounds =
      manner % 64 == 63 ? kBindingRingSize + manner / 64 % 64 : manner % 64;
  PoolModel& pool = machine_.pools[queue.stream.device];
  for (uint64_t round = 0; round < rounds; ++round) {
    StorageHandle handle;
    if (!pool.Allocate(kSize, [&]() -> absl::Status {
          STOWAGE_ASSIGN_OR_RETURN(handle, queue.storage->Alloc(kSize));
          return absl::OkStatus();
        })) {
      break;
    }
    if (manner / 64 % 2 == 0) {
      ++queue.bindings;
      EXPECT_OK(Call([&] { return queue.storage->Get(handle).status(); }));
    }
    EXPECT_OK(Call([&] { return queue.storage->Dealloc(handle.id); }));
    pool.Freed(kSize);
    queue.unflushed.Add(kSize);
  }
}

void Embedder::Misuse(Queue& queue, const BufferPtr& buffer, uint32_t manner) {
  using enum ErrorKind;
  CudaStorage& storage = *queue.storage;
  const auto is_dead = AnyOf(kPendingFree, kFreed, kForeignId, kNeverIssued);
  if (manner % 4 == 0) {
    EXPECT_THAT(RefusalOf([&] { return storage.Get({last_freed_}); }), is_dead);
  } else if (manner % 4 == 1) {
    EXPECT_THAT(RefusalOf([&] { return storage.Dealloc(last_freed_); }),
                is_dead);
  } else if (manner % 4 == 2) {
    const uint64_t size = std::numeric_limits<uint64_t>::max() - manner;
    EXPECT_EQ(RefusalOf([&] { return storage.Alloc(size); }), kNeverFits);
  } else if (buffer->handle) {
    const StorageHandle beyond{buffer->handle->id, 1, buffer->size};
    EXPECT_EQ(RefusalOf([&] { return storage.Get(beyond); }), kOutOfRange);
  } else {
    EXPECT_EQ(RefusalOf([&] {
                return storage.device().Free(buffer->pointer + 1,
                                             queue.stream.handle);
              }),
              kNeverIssued);
  }
}

void Embedder::OpenStorage(Queue& queue, uint64_t alignment) {
  ASSERT_OK(Call([&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(
        queue.storage,
        CudaStorage::Create(machine_.devices[queue.stream.device],
                            queue.stream.handle, alignment));
    return absl::OkStatus();
  }));
}

// Its buffers go with it, while their last checks may still be queued.
void Embedder::CloseStorage(const QueuePtr& queue) {
  for (const BufferPtr& buffer : std::vector(buffers_)) {
    if (buffer->owner != queue || !buffer->handle) continue;
    UseHandle(*queue, *buffer, {});
    last_freed_ = buffer->handle->id;
    Forget(buffer);
  }
  queue->kept.clear();
  queue->unflushed = {};
  queue->storage = nullptr;
}

}  // namespace stowage::model
