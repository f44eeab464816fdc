// In the checked mode an embedder breaks the rules on purpose. Each check must
// then report exactly what was planted since the last one.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/check/checked_pool.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::model {
namespace {

// An error lists only so many.
constexpr size_t kMostPlanted = 16;

std::string ReportOf(const Buffer& buffer, CUdeviceptr address,
                     const char* where, int64_t offset) {
  return absl::StrFormat(
      "%s %#x (%d bytes, no label) was written %s, at offset %d",
      buffer.handle ? absl::StrFormat("buffer %#x at", buffer.handle->id.value)
                    : "pointer",
      address, buffer.size, where, offset);
}

}  // namespace

// Threads would take each other's reports.
void Embedder::StrayWrite(const QueuePtr& queue, uint8_t pick,
                          uint32_t manner) {
  if (!machine_.checked || machine_.has_threads) return;
  for (int device = 0; device < fake::kDeviceCount; ++device) {
    if (machine_.planted[device].size() == kMostPlanted) CheckWrites(device);
  }
  if (manner % 4 == 3) return WriteAfterFree(*queue, manner / 4);
  const BufferPtr buffer = PickAmong(pick, [&](const Buffer& one) {
    const bool guarded = !one.fixed_address && one.size > 0;
    return guarded && !one.overrun && one.maker == nullptr &&
           IsMine(one.owner) && !one.owner->capturing && MayLaunch(*one.owner);
  });
  if (buffer != nullptr) Overrun(*buffer, manner);
}

// On the owner's stream, and so before whatever frees the buffer.
void Embedder::Overrun(Buffer& buffer, uint32_t manner) {
  Queue& owner = *buffer.owner;
  CUdeviceptr address = buffer.pointer;
  if (buffer.handle && !Resolved(owner, Call([&]() -> absl::Status {
                                   ++owner.bindings;
                                   STOWAGE_ASSIGN_OR_RETURN(
                                       const StorageResource resource,
                                       owner.storage->Get(*buffer.handle));
                                   address = resource.pointer;
                                   return absl::OkStatus();
                                 }))) {
    return;
  }
  const int64_t distance = int64_t{1} << manner / 4 % 14;
  const bool before = manner % 4 == 0;
  const int64_t offset =
      before ? -distance : static_cast<int64_t>(buffer.size) - 1 + distance;
  test::PlantWrite(owner.stream, address, offset);
  buffer.overrun = true;
  machine_.planted[buffer.device()].push_back(ReportOf(
      buffer, address, before ? "before its start" : "past its end", offset));
}

void Embedder::WriteAfterFree(Queue& queue, uint32_t manner) {
  // To wait for a stream would ruin a capture.
  if (capture_ != nullptr) return;
  // Poison that could not be queued comes too late.
  test::StopFailing();
  Buffer buffer{.size = uint64_t{3} << manner / 2 % 22};
  CudaStorage& storage = *queue.storage;
  PoolModel& pool = machine_.pools[queue.stream.device];
  const bool allocated = pool.Allocate(buffer.size, [&]() -> absl::Status {
    if (manner % 2 == 0) {
      STOWAGE_ASSIGN_OR_RETURN(buffer.handle, storage.Alloc(buffer.size));
    } else {
      STOWAGE_ASSIGN_OR_RETURN(
          buffer.pointer,
          storage.device().Malloc(buffer.size, queue.stream.handle));
    }
    return absl::OkStatus();
  });
  if (!allocated) return;
  if (buffer.handle) {
    ++queue.bindings;
    buffer.pointer = storage.Get(*buffer.handle).value().pointer;
    EXPECT_OK(storage.Dealloc(buffer.handle->id));
    Flush(queue);
  } else {
    EXPECT_OK(storage.device().Free(buffer.pointer, queue.stream.handle));
  }
  pool.Freed(buffer.size);
  const auto offset = static_cast<int64_t>(manner % buffer.size);
  test::PlantWrite(queue.stream, buffer.pointer, offset);
  // Or the block might leave the quarantine first.
  test::Synchronize(queue.stream);
  machine_.planted[queue.stream.device].push_back(
      ReportOf(buffer, buffer.pointer, "after it was freed", offset));
}

void Embedder::CheckWrites(int device) {
  absl::Status status;
  // A report is an answer, which must not be asked for again.
  Call([&] {
    status = machine_.devices[device]->CheckWrites();
    return KindOf(status) == ErrorKind::kStrayWrite ? absl::OkStatus() : status;
  }).IgnoreError();
  if (!machine_.checked) {
    EXPECT_EQ(KindOf(status), ErrorKind::kUnavailable);
    return;
  }
  std::vector<std::string>& planted = machine_.planted[device];
  if (planted.empty()) {
    EXPECT_OK(status);
    return;
  }
  EXPECT_THAT(std::string(status.message()),
              ::testing::StartsWith(absl::StrCat(planted.size(), " stray")));
  for (const std::string& report : std::exchange(planted, {})) {
    EXPECT_THAT(status, test::FailsWith(ErrorKind::kStrayWrite, report));
  }
}

}  // namespace stowage::model
