// What is the same for handles and pointers.

#include "stowage/tests/model/embedder.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {
namespace {

using enum Verb;

constexpr size_t kMostBuffers = 400;
constexpr uint64_t kDefaultAlignment = 256;

// Far apart, so that no two threads write the same pattern.
uint64_t FirstSeed() {
  static constinit std::atomic<uint64_t> embedders = 0;
  return ++embedders << 32;
}

void Stall(const Queue& queue, bool stalled) {
  const test::OnDevice on_device(queue.stream.device);
  fake::SetStalled(queue.stream.handle, stalled);
}

}  // namespace

Embedder::Embedder(Machine& machine)
    : machine_(machine),
      grouped_(std::make_shared<Series>(Series{CudaDevice::NewGraphGroup()})),
      last_seed_(FirstSeed()) {
  for (int i = 0; i < kStreams; ++i) OpenQueue(i, i == kLegacy - 1 ? 1 : 0);
}

Embedder::~Embedder() {
  for (const QueuePtr& queue : queues_) {
    if (queue == nullptr || queue->gone) continue;
    CloseStorage(queue);
    Stall(*queue, false);
  }
}

void Embedder::Apply(const Operation& operation) {
  const auto [verb, stream, pick, value] = operation;
  const int index = stream % kStreams;
  const QueuePtr queue = queues_[index];
  const std::optional<uint32_t> failure = std::exchange(failure_, {});
  if (failure) {
    test::FailNthCall(
        1 + (*failure / 16) % (2 << (*failure / 2 % 8)),
        *failure % 2 == 0 ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY);
  }
  switch (verb) {
    case kAlloc:
    case kMalloc:
      Allocate(queue, {.size = value}, verb == kAlloc, pick);
      break;
    case kWrite:
    case kCheck:
      if (const BufferPtr buffer = Pick(pick)) {
        Use(queue, *buffer,
            {verb == kWrite, static_cast<Way>(value % 4), value / 4 % 2 == 1,
             value / 8 % 8, value / 64 % 8});
      }
      break;
    case kFree:
      if (const BufferPtr buffer = Pick(pick)) Free(queue, buffer, value);
      break;
    case kFlush:
      Flush(*queue);
      break;
    case kResolve:
      if (const BufferPtr buffer = Pick(pick)) Resolve(*queue, buffer);
      break;
    case kLaunchLate:
      LaunchLate(*queue, pick, value % 2 == 1);
      break;
    case kChurn:
      Churn(*queue, value);
      break;
    case kMisuse:
      if (const BufferPtr buffer = Pick(pick)) Misuse(*queue, buffer, value);
      break;
    case kReopenStorage:
    case kReplaceStream:
      // Other threads may have the first queue's handles.
      if (machine_.has_threads && index == 0) break;
      if (verb == kReplaceStream) {
        ReplaceStream(index, value % 4 == 3 ? 1 : 0);
      } else {
        CloseStorage(queue);
        OpenStorage(*queue, kDefaultAlignment << value % 14);
      }
      break;
    case kOnOtherThread:
      OnOtherThread(Pick(pick), value);
      break;
    case kStall:
      Stall(*queue, value % 2 == 1);
      break;
    case kPassTime:
      fake::LetTimePass(static_cast<int>(value % 64));
      if (value / 64 % 8 == 0) fake::FinishCallbacks();
      break;
    case kBeginCapture:
      BeginCapture(queue, value);
      break;
    case kForkCapture:
      ForkCapture(queue);
      break;
    case kRuinCapture:
      RuinCapture();
      break;
    case kEndCapture:
      EndCapture();
      break;
    case kReplay:
      Replay(queue, pick);
      break;
    case kDestroyGraph:
      DestroyGraph(pick);
      break;
    case kSetLimit:
    case kPreallocate:
    case kTrim:
    case kCheckFigures:
      machine_.pools[queue->stream.device].Apply(operation,
                                                 queue->unflushed.bytes);
      break;
    case kSetHandler:
      if (!machine_.has_threads)
        SetHandler(queue->stream.device, value % 2 == 1);
      break;
    case kFailDriverCall:
      if (!machine_.has_threads) failure_ = value;
      break;
    case kHandOver:
      HandOver(pick);
      break;
    case kTakeOver:
      TakeOver();
      break;
    case kCompact:
      Compact(*queue);
      break;
    case kKeepInPlace:
      KeepInPlace(pick);
      break;
    case kAllocGrowable:
    case kAllocSleeper:
    case kAllocShareable:
      AllocatePlaced(queue, operation);
      break;
    case kResize:
      Resize(pick, value);
      break;
    case kSleep:
      Sleep(queue->stream.device, value);
      break;
    case kWake:
      Wake(queue->stream.device);
      break;
    case kImport:
      Import(queue, pick, value);
      break;
    case kStrayWrite:
      StrayWrite(queue, pick, value);
      break;
    case kCheckWrites:
      CheckWrites(queue->stream.device);
      break;
  }
  if (failure) test::StopFailing();
}

void Embedder::FreeEverything() {
  for (int device = 0; device < fake::kDeviceCount; ++device)
    SetHandler(device, false);
  while (!graphs_.empty()) DestroyGraph(0);
  while (!buffers_.empty() || TakeOver()) Free(queues_[0], Pick(0), 0);
  if (queues_[kGuest] != nullptr) CloseStorage(queues_[kGuest]);
  for (int i = 0; i < kStreams; ++i) Flush(*queues_[i]);
  for (int device = 0; device < fake::kDeviceCount; ++device) {
    CheckWrites(device);
    if (groups_[device] != nullptr) groups_[device]->group = nullptr;
  }
}

BufferPtr Embedder::Pick(uint8_t pick) const {
  return buffers_.empty() ? nullptr : buffers_.rbegin()[pick % buffers_.size()];
}

// Whether operations can name it.
bool Embedder::IsMine(const QueuePtr& queue) const {
  return std::count(queues_.begin(), queues_.begin() + kStreams, queue) > 0;
}

void Embedder::Allocate(const QueuePtr& queue, Buffer wanted, bool as_handle,
                        uint8_t manner) {
  const uint64_t size = wanted.size;
  if (buffers_.size() >= kMostBuffers) return;
  CudaDevice& device = *machine_.devices[queue->stream.device];
  if (!as_handle && (size == 0 || (queue->capturing && capture_->ruined))) {
    EXPECT_EQ(device.Malloc(size, queue->stream.handle).value_or(0), 0);
    return;
  }
  const auto buffer = std::make_shared<Buffer>(std::move(wanted));
  buffer->owner = queue;
  const Placement placement{
      .max_size = buffer->max_size,
      .group = buffer->group != nullptr ? buffer->group->group.get() : nullptr,
      .shareable = buffer->shareable};
  if (!placement.IsOrdinary()) buffer->fixed_address = 0;
  if (queue->capturing) buffer->maker = capture_;
  const auto allocate = [&]() -> absl::Status {
    if (as_handle) {
      STOWAGE_ASSIGN_OR_RETURN(buffer->handle,
                               queue->storage->Alloc(size, placement));
    } else {
      STOWAGE_ASSIGN_OR_RETURN(
          buffer->pointer,
          device.Malloc(size, queue->stream.handle, placement));
    }
    return absl::OkStatus();
  };
  if (buffer->asleep()) {
    EXPECT_THAT(RefusalOf(allocate),
                ::testing::AnyOf(ErrorKind::kAsleep, ErrorKind::kNeverFits));
    return;
  }
  if (!machine_.pools[buffer->device()].Allocate(size, allocate,
                                                 !placement.IsOrdinary())) {
    return;
  }
  buffers_.push_back(buffer);
  Use(queue, *buffer, {.writes = true, .way = static_cast<Way>(manner % 4)});
}

// False if the rules do not allow it now.
bool Embedder::Use(const QueuePtr& queue, Buffer& buffer,
                   const Access& access) {
  return buffer.handle ? UseHandle(*queue, buffer, access)
                       : UsePointer(queue, buffer, access, false);
}

void Embedder::Free(const QueuePtr& queue, const BufferPtr& buffer,
                    uint32_t manner) {
  // Most buffers stay on their own stream.
  const QueuePtr& home = IsMine(buffer->owner) ? buffer->owner : queue;
  const QueuePtr& checker = manner % 4 == 3 ? queue : home;
  const QueuePtr& freer = manner / 4 % 4 == 3 ? queue : home;
  if (buffer->handle) {
    UseHandle(*checker, *buffer, {.way = static_cast<Way>(manner / 16 % 4)});
    Dealloc(*freer, *buffer);
    if (manner / 64 % 4 != 3) Flush(*freer);
  } else {
    if (!MayPass(*freer, *buffer)) return;
    UsePointer(checker, *buffer, {}, checker == freer);
    FreePointer(freer, *buffer);
  }
  Forget(buffer);
}

void Embedder::Forget(const BufferPtr& buffer) {
  buffer->imported.reset();
  machine_.pools[buffer->device()].Freed(buffer->size);
  buffers_.erase(std::find(buffers_.rbegin(), buffers_.rend(), buffer).base() -
                 1);
}

void Embedder::OpenQueue(int index, int device) {
  Queue& queue = *(queues_[index] = std::make_shared<Queue>());
  if (index < kLegacy) {
    queue.owned = std::make_unique<test::TestStream>(device);
    queue.stream = *queue.owned;
  } else if (index != kLegacy) {
    queue.stream.handle = CU_STREAM_PER_THREAD;
  }
  OpenStorage(queue, kDefaultAlignment);
}

// The fake gives the new stream the old one's handle.
void Embedder::ReplaceStream(int index, int device) {
  const QueuePtr old = queues_[index];
  if (old->owned == nullptr || old->capturing) return;
  for (const BufferPtr& buffer : std::vector(buffers_)) {
    // A recorded stream must outlive the buffer.
    if (std::ranges::count(buffer->recorded, old) == 0) continue;
    FreePointer(old, *buffer);
    Forget(buffer);
  }
  CloseStorage(old);
  SealPointers(old);
  old->gone = true;
  old->owned = nullptr;
  OpenQueue(index, device);
}

// The thread leaves a storage on its per-thread stream behind, with work
// queued.
void Embedder::OnOtherThread(const BufferPtr& buffer, uint32_t manner) {
  if (manner % 2 == 0) {
    if (buffer == nullptr || !buffer->handle) return;
    Queue& through = buffer->owner->storage ? *buffer->owner : *queues_[0];
    std::thread([&] { Dealloc(through, *buffer); }).join();
    Forget(buffer);
    return;
  }
  if (queues_[kGuest] != nullptr) CloseStorage(queues_[kGuest]);
  std::thread([&] {
    OpenQueue(kGuest, 0);
    const QueuePtr& guest = queues_[kGuest];
    Stall(*guest, true);
    if (buffer != nullptr && buffer->handle &&
        std::ranges::count(buffers_, buffer) > 0) {
      UseHandle(
          *guest, *buffer,
          {.writes = manner / 2 % 2 == 1, .flushes = manner / 4 % 2 == 1});
    }
    for (const bool as_handle : {true, false}) {
      Allocate(guest, {.size = uint64_t{1} << manner / 8 % 24}, as_handle, 0);
    }
    SealPointers(guest);
    guest->gone = true;
  }).join();
}

// It gives up the oldest handle that it can, even one of the allocating
// storage.
void Embedder::SetHandler(int device, bool frees) {
  const auto handler = [this, device](uint64_t /*size*/) {
    const auto found = std::ranges::find_if(buffers_, [&](const auto& buffer) {
      return buffer->handle && buffer->owner->owned != nullptr &&
             buffer->device() == device && buffer.get() != resizing_;
    });
    if (found == buffers_.end()) return false;
    const BufferPtr buffer = *found;  // NOLINT: Forget erases the original.
    UseHandle(*buffer->owner, *buffer, {});
    Dealloc(*buffer->owner, *buffer);
    Flush(*buffer->owner);
    Forget(buffer);
    return true;
  };
  machine_.devices[device]->pool().SetOutOfMemoryHandler(
      frees ? MemoryPool::OutOfMemoryHandler(handler) : nullptr);
}

// Only what this thread will not touch again, and the other need not wait for.
void Embedder::HandOver(uint8_t pick) {
  const BufferPtr buffer = Pick(pick);
  if (!machine_.has_threads || buffer == nullptr || buffer->maker != nullptr ||
      buffer->owner != queues_[0] || buffer->owner->capturing ||
      !buffer->recorded.empty() || buffer->group != nullptr ||
      buffer->imported) {
    return;
  }
  if (!buffer->handle) SealPointers(buffer->owner);
  for (int i = 0; i < kStreams; ++i) {
    std::erase_if(queues_[i]->kept,
                  [&](const auto& kept) { return kept.buffer == buffer; });
  }
  std::erase(buffers_, buffer);
  // The other thread must not see this queue's changing state.
  buffer->owner = std::make_shared<Queue>(Queue{.gone = true});
  const std::lock_guard lock(machine_.mutex);
  machine_.handed_over.push_back(buffer);
}

bool Embedder::TakeOver() {
  const std::lock_guard lock(machine_.mutex);
  if (machine_.handed_over.empty()) return false;
  buffers_.push_back(std::move(machine_.handed_over.back()));
  machine_.handed_over.pop_back();
  return true;
}

}  // namespace stowage::model
