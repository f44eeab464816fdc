// What a CudaStorage does when a graph or another stream has a part in a
// buffer.

#include <limits>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/cuda_backend/shared_buffer.h"
#include "stowage/cuda_backend/stream_order.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"
#include "stowage/runtime/pool/graveyard.h"

namespace stowage {
namespace {

using Purpose = Ledger::Purpose;

absl::StatusOr<std::shared_ptr<SharedBuffer>> Share(Ledger& owner,
                                                    const StorageHandle& handle,
                                                    Purpose purpose) {
  STOWAGE_ASSIGN_OR_RETURN(
      std::shared_ptr<Lease> lease,
      owner.Share(handle, purpose, [&](const Allocation& allocation) {
        return std::make_shared<SharedBuffer>(owner.pool(), owner.arena(),
                                              allocation, 0, owner.arena(), 0);
      }));
  return std::static_pointer_cast<SharedBuffer>(std::move(lease));
}

// Null unless the arena's storage is gone, and fenced its stream as it went.
FencePtr PartingFenceOf(Arena& arena) {
  const std::lock_guard lock(arena.lock());
  const StreamClock& clock = arena.clock();
  return clock.stream() == nullptr && HasDriverEvent(clock.last_fence())
             ? clock.last_fence()
             : nullptr;
}

}  // namespace

absl::Status CudaStorage::CheckThread() const {
  if (InForkedChild()) return ForkedChildError();
  if (stream_->IsReachableHere()) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   "the storage is on another thread's per-thread stream");
}

absl::StatusOr<std::shared_ptr<GraphMemory>> CudaStorage::ObserveCapture() {
  STOWAGE_ASSIGN_OR_RETURN(auto graph, device_->captures_->Observe(*stream_));
  careful_ = graph != nullptr || handle_ == CU_STREAM_PER_THREAD;
  // Past graphs must not pile up in a job whose allocations never miss.
  if (graph != nullptr) SweepGraveyard();
  return graph;
}

absl::StatusOr<StorageHandle> CudaStorage::AllocWithCare(uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, ObserveCapture());
  if (graph != nullptr && size > 0) {
    const std::shared_ptr<Arena>& arena = ledger_->arena();
    STOWAGE_ASSIGN_OR_RETURN(
        auto buffer,
        graph->Allocate(size, arena, arena.get(),
                        device_->captures_->GroupOf(driver_, handle_).get()));
    return ledger_->IssueLeased(buffer);
  }
  StorageId id;
  if (ledger_->TryAlloc(size, id)) return StorageHandle{id, 0, size};
  return ledger_->Alloc(size);
}

absl::StatusOr<UniqueBuffer> CudaStorage::AllocBuffer(uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_RETURN_IF_ERROR(ledger_->Upkeep());
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, AllocWithCare(size));
  return Own(handle);
}

absl::StatusOr<UniqueBuffer> CudaStorage::Own(const StorageHandle& handle) {
  STOWAGE_ASSIGN_OR_RETURN(const auto buffer,
                           Share(*ledger_, handle, Purpose::kHoldLive));
  return UniqueBuffer(
      RegionOf({.pointer = buffer->allocation().address, .size = handle.size}),
      handle, {.lease = buffer.get()},
      [ledger = ledger_, device = device_, buffer = buffer,
       id = handle.id]() mutable {
        if (InForkedChild()) return;
        // A capture in progress may have used the buffer's address.
        const auto graph = device->captures_->ObserveStreamOf(*ledger->arena());
        if (graph.ok() && *graph != nullptr) (*graph)->Hold(buffer);
        buffer = nullptr;
        ledger->Discard(id);
        ledger->pool()->HurryToBroker(*ledger->arena());
      });
}

absl::Status CudaStorage::KeepInPlace(StorageId id) {
  STOWAGE_ASSIGN_OR_RETURN(const auto buffer,
                           Share(*ledger_, {id}, Purpose::kHoldLive));
  buffer->ExpectReplays();
  return absl::OkStatus();
}

// This storage's own ledger for any id that it cannot reach, to name the error.
absl::StatusOr<std::shared_ptr<Ledger>> CudaStorage::ReachableOwnerOf(
    StorageId id) {
  std::shared_ptr<Ledger> owner = OriginOf(id).owner;
  if (owner == nullptr) return ledger_;
  if (owner->pool() == ledger_->pool()) return owner;
  const std::shared_ptr<CudaDevice> home = CudaDevice::Of(*owner->pool());
  if (home == nullptr || &home->context() == &device_->context()) {
    return ledger_;
  }
  return owner;
}

absl::Status CudaStorage::BeginUse(const std::shared_ptr<SharedBuffer>& buffer,
                                   GraphMemory* graph) {
  const std::shared_ptr<Arena>& self = ledger_->arena();
  const uint64_t capture = graph != nullptr ? graph->capture() : 0;
  for (const SharedBuffer::Use& use : buffer->UsesAheadOf(*self, capture)) {
    STOWAGE_RETURN_IF_ERROR(OrderBehind(use, *stream_, graph));
    // A borrow that ended in a capture has no fence until its storage is gone.
    if (use.fence != nullptr || use.user == buffer->owner()) continue;
    if (FencePtr last = PartingFenceOf(*use.user)) {
      buffer->EndUse(*use.user, std::move(last));
    }
  }
  buffer->BeginUse(self, capture);
  if (graph != nullptr && !graph->IsTemporary(*buffer, *self)) {
    graph->Hold(buffer);
  }
  return absl::OkStatus();
}

absl::StatusOr<StorageResource> CudaStorage::GetWithCare(
    const StorageHandle& handle) {
  STOWAGE_RETURN_IF_ERROR(CheckThread());
  STOWAGE_ASSIGN_OR_RETURN(const auto owner, ReachableOwnerOf(handle.id));
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, ObserveCapture());
  StorageResource resource;
  if (owner == ledger_) {
    if (graph != nullptr || !ledger_->TryGet(handle, resource)) {
      STOWAGE_ASSIGN_OR_RETURN(const auto buffer,
                               Share(*ledger_, handle, Purpose::kHoldLive));
      STOWAGE_RETURN_IF_ERROR(BeginUse(buffer, graph.get()));
      ledger_->EndLending(handle.id, [&] { return buffer->IsBackWithOwner(); });
      STOWAGE_ASSIGN_OR_RETURN(resource, ledger_->Get(handle));
    }
    ring_.Bind(resource);
    return resource;
  }

  if (const auto home = CudaDevice::Of(*owner->pool()); home != device_) {
    if (home == nullptr) return ledger_->Get(handle);
    STOWAGE_RETURN_IF_ERROR(
        home->EnablePeerAccess(device_->context().device()));
  }
  STOWAGE_ASSIGN_OR_RETURN(auto buffer, Share(*owner, handle, Purpose::kLend));
  STOWAGE_RETURN_IF_ERROR(BeginUse(buffer, graph.get()));
  // The owner may have found the buffer back with it in between.
  Share(*owner, handle, Purpose::kLend).IgnoreError();
  const uint64_t generation = ledger_->NewGeneration();
  resource = {buffer->allocation().address + handle.offset,
              handle.offset,
              handle.size,
              {nullptr, generation, handle.id}};
  ring_.Bind(resource);
  borrowed_.try_emplace(handle.id, Borrowed{std::move(buffer), generation})
      .first->second.latest = generation;
  flush_has_chores_ = true;
  if (borrowed_.size() > 2 * kBindingRingSize) {
    EndBorrows(generation - kBindingRingSize, NextFence()).IgnoreError();
  }
  return resource;
}

// Another stream may have had the buffer, or a capture have begun, between a
// binding's Get and its launch.
absl::Status CudaStorage::UseAgain(StorageId id, GraphMemory* graph) {
  if (const auto it = borrowed_.find(id); it != borrowed_.end()) {
    STOWAGE_RETURN_IF_ERROR(it->second.buffer->CheckAwake());
    return BeginUse(it->second.buffer, graph);
  }
  STOWAGE_ASSIGN_OR_RETURN(const auto buffer,
                           Share(*ledger_, {id}, Purpose::kUse));
  return BeginUse(buffer, graph);
}

absl::Status CudaStorage::HoldForGraph(StorageId id, GraphMemory& graph) {
  STOWAGE_ASSIGN_OR_RETURN(auto buffer,
                           Share(*ledger_, {id}, Purpose::kHoldAny));
  if (!graph.IsTemporary(*buffer, *ledger_->arena())) {
    graph.Hold(std::move(buffer));
  }
  return absl::OkStatus();
}

// May run on any thread, so it leaves the borrows and the ring alone.
absl::Status CudaStorage::DeallocWithCare(StorageId id) {
  if (InForkedChild()) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const auto owner, ReachableOwnerOf(id));
  std::shared_ptr<GraphMemory> graph;
  if (owner == ledger_) {
    STOWAGE_ASSIGN_OR_RETURN(graph, device_->captures_->Observe(*stream_));
    // Never cleared here: the storage's thread may have seen a later capture.
    if (graph != nullptr) careful_ = true;
  } else if (const auto home = CudaDevice::Of(*owner->pool())) {
    STOWAGE_ASSIGN_OR_RETURN(graph,
                             home->captures_->ObserveStreamOf(*owner->arena()));
  }
  if (graph == nullptr) return owner->Dealloc(id);
  STOWAGE_ASSIGN_OR_RETURN(auto buffer,
                           Share(*owner, {id}, Purpose::kHoldLive));
  const bool temporary = graph->IsTemporary(*buffer, *owner->arena());
  if (!temporary) graph->Hold(std::move(buffer));
  return owner->Dealloc(id, temporary);
}

// The frees go first, so that one event serves them, the borrows and the tails.
absl::Status CudaStorage::FlushWithChores() {
  if (InForkedChild()) return absl::OkStatus();
  // A graph that has gone may still seem to hold a tail.
  if (ledger_->has_tails()) SweepGraveyard();
  const FencePtr fence =
      !borrowed_.empty() || ledger_->HasTailToRelease() ? NextFence() : nullptr;
  absl::Status status = ledger_->Flush();
  if (fence != nullptr) {
    status.Update(EndBorrows(std::numeric_limits<uint64_t>::max(), fence));
    ledger_->ReleaseTails(fence);
  }
  flush_has_chores_ = ledger_->has_tails();
  return status;
}

FencePtr CudaStorage::NextFence() {
  const BiasedLock::Guard guard(ledger_->arena()->lock());
  return ledger_->arena()->clock().NextFence();
}

absl::Status CudaStorage::EndBorrows(uint64_t generation,
                                     const FencePtr& fence) {
  Arena& arena = *ledger_->arena();
  absl::Status status;
  if (!HasDriverEvent(fence)) {
    const BiasedLock::Guard guard(arena.lock());
    // If this fails, the fence gets its event from a later tick.
    status = arena.clock().TickInOwnCall();
  }
  absl::erase_if(borrowed_, [&](const auto& entry) {
    if (entry.second.latest >= generation) return false;
    entry.second.buffer->AddFence(fence);
    // Work that went into a graph is before no fence of the stream's.
    entry.second.buffer->EndUse(arena, status.ok() ? fence : nullptr);
    return true;
  });
  return KindOf(status) == ErrorKind::kDriver ? status : absl::OkStatus();
}

}  // namespace stowage
