// A buffer is exported, and imported again by the same process. The two sides
// are then two buffers with the same bytes, each freed when its turn comes.

#include <cerrno>
#include <chrono>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {
namespace {

// Runs `wait`, which is for work on `queue`. The fake runs nothing while the
// host waits outside it, so a wait that does not end at once gets help. One
// that ends too soon shows as wrong bytes.
absl::Status WaitFor(const Queue& queue,
                     absl::FunctionRef<absl::Status(Timeout)> wait) {
  fake::FinishCallbacks();
  absl::Status status = Call([&] { return wait(Timeout(0)); });
  if (NativeCodeOf(status) !=
      NativeCode{NativeCode::Domain::kErrno, ETIMEDOUT}) {
    return status;
  }
  test::Synchronize(queue.stream);
  return Call([&] { return wait(std::chrono::minutes(1)); });
}

}  // namespace

void Embedder::Import(const QueuePtr& queue, uint8_t pick, uint32_t manner) {
  const BufferPtr original = PickAmong(pick, [&](const Buffer& one) {
    return one.shareable && one.maker == nullptr && IsMine(one.owner) &&
           one.device() == queue->stream.device;
  });
  // To wait for a stream would ruin a capture, on any thread.
  if (original == nullptr || capture_ != nullptr || machine_.has_threads) {
    return;
  }
  Queue& owner = *original->owner;
  CudaDevice& device = *machine_.devices[original->device()];
  Export exported;
  ASSERT_OK(Call([&]() -> absl::Status {
    ++owner.bindings;
    STOWAGE_ASSIGN_OR_RETURN(
        exported, original->handle
                      ? ExportBuffer(*owner.storage, *original->handle)
                      : ExportPointer(device, original->pointer, original->size,
                                      owner.stream.handle));
    return absl::OkStatus();
  }));

  const auto twin = std::make_shared<Buffer>(Buffer{.owner = queue,
                                                    .size = original->size,
                                                    .seed = original->seed,
                                                    .fixed_address = 0});
  ShareLink link;
  ASSERT_OK(WaitFor(owner, [&](Timeout timeout) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(
        ImportedBuffer imported,
        ImportBuffer(*queue->storage, exported.ticket, timeout));
    twin->handle = imported.buffer.handle();
    twin->imported = std::move(imported.buffer);
    link = std::move(imported.link);
    return absl::OkStatus();
  }));
  machine_.pools[twin->device()].Imported(twin->size);
  buffers_.push_back(twin);
  Use(queue, *twin, {});

  if (manner % 2 == 1 && !original->read_only) {
    Use(queue, *twin, {.writes = true});
    // A signal that fails is final.
    test::StopFailing();
    ASSERT_OK(link.Signal(queue->stream.handle));
    ASSERT_OK(WaitFor(
        *queue, [&](Timeout timeout) { return exported.link.Wait(timeout); }));
    original->seed = twin->seed;
    Use(original->owner, *original, {});
  }
  // From here on nothing orders the two sides.
  original->read_only = true;
  twin->read_only = true;
}

}  // namespace stowage::model
