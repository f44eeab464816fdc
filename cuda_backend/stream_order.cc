#include "stowage/cuda_backend/stream_order.h"

#include <memory>
#include <mutex>

#include "stowage/cuda_backend/drain.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

// Waits for an event that is not part of any capture.
absl::Status WaitForFence(const FencePtr& fence, CudaStream& stream,
                          GraphMemory* graph) {
  const auto& event = static_cast<const CudaEvent&>(*fence->event());
  if (graph == nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(const bool waits, stream.Wait(*fence->event()));
    if (waits) return absl::OkStatus();
    return MakeError(ErrorKind::kCapturing,
                     "the stream cannot wait for the buffer's other streams "
                     "until the capture that blocks it has ended");
  }
  // The graph waits at each launch, so the event must stay as it is.
  graph->Hold(fence);
  return stream.BareWait(event, CU_EVENT_WAIT_EXTERNAL);
}

absl::StatusOr<bool> InSameCapture(const CudaStream& a, const CudaStream& b) {
  STOWAGE_ASSIGN_OR_RETURN(const auto first, a.CurrentCapture());
  STOWAGE_ASSIGN_OR_RETURN(const auto second, b.CurrentCapture());
  return first.active() && second.active() && first.id == second.id;
}

}  // namespace

bool HasDriverEvent(const FencePtr& fence) {
  return fence != nullptr &&
         dynamic_cast<CudaEvent*>(fence->event()) != nullptr;
}

absl::Status OrderBehind(const SharedBuffer::Use& use, CudaStream& stream,
                         GraphMemory* graph) {
  if (HasDriverEvent(use.fence)) return WaitForFence(use.fence, stream, graph);
  if (use.fence != nullptr && use.fence->Passed()) return absl::OkStatus();

  // The lock keeps the other storage, and so its stream, alive.
  std::unique_lock lock(use.user->lock());
  StreamClock& clock = use.user->clock();
  auto* other = static_cast<CudaStream*>(clock.stream().get());
  if (other != nullptr) {
    if (graph != nullptr) {
      STOWAGE_ASSIGN_OR_RETURN(const bool joined,
                               InSameCapture(stream, *other));
      if (joined) {
        STOWAGE_ASSIGN_OR_RETURN(auto event, other->BareRecord());
        lock.unlock();
        graph->Hold(event);
        return stream.BareWait(*event, CU_EVENT_WAIT_DEFAULT);
      }
    }
    const absl::Status ticked = clock.Tick();
    if (KindOf(ticked) == ErrorKind::kUnavailable) {
      const std::shared_ptr<Stream> keep = clock.stream();
      lock.unlock();
      return other->WaitForExitedThread();
    }
    STOWAGE_RETURN_IF_ERROR(ticked);
  }
  const FencePtr fence = clock.last_fence();
  lock.unlock();
  if (const auto last = graph ? graph->LastEventOf(*use.user) : nullptr) {
    return stream.BareWait(*last, CU_EVENT_WAIT_DEFAULT);
  }
  if (HasDriverEvent(fence)) return WaitForFence(fence, stream, graph);
  // The storage is gone, and could not fence its stream as it went.
  if (fence->Passed()) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(DrainEveryContext());
  lock.lock();
  clock.TickWith(PassedEvent());
  return absl::OkStatus();
}

}  // namespace stowage
