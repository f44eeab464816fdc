// What the pointer interface does when a stream is new or being captured, or a
// buffer has more than one stream.

#include <utility>

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/pointer_allocator.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"

namespace stowage {

// The stream is not being captured.
absl::Status PointerAllocator::FollowStream(Lane& lane, CUstream stream) {
  if (IsLegacyStream(stream)) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t id, IdOf(driver_, stream));
  if (id == lane.stream_id) return absl::OkStatus();

  const Context* context = &context_;
  if (stream != CU_STREAM_PER_THREAD) {
    STOWAGE_ASSIGN_OR_RETURN(context, ContextOfStream(context_, stream));
  }
  users_.Add(*context);
  captures_.ForgetEarlierStream(driver_, stream);
  const std::lock_guard lock(mutex_);
  if (id == lane.stream_id) return absl::OkStatus();
  pool_->RestartArena(*lane.arena,
                      std::make_shared<CudaStream>(*context, stream));
  lane.stream_id = id;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<GraphMemory>> PointerAllocator::Visit(
    Lane& lane, CUstream stream) {
  if (IsLegacyStream(stream)) return nullptr;
  STOWAGE_ASSIGN_OR_RETURN(const Capture capture, CaptureOn(context_, stream));
  if (capture.active()) {
    SweepGraveyard();
    return captures_.Join(context_, capture);
  }
  if (capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return MakeError(ErrorKind::kCapturing,
                     "the stream's capture has failed, and must be ended");
  }
  STOWAGE_RETURN_IF_ERROR(FollowStream(lane, stream));
  return nullptr;
}

void PointerAllocator::Upkeep(Lane& lane) {
  const BiasedLock::Guard guard(lane.arena->lock());
  if (lane.arena->NeedsUpkeep()) pool_->Upkeep(*lane.arena).IgnoreError();
}

absl::StatusOr<CUdeviceptr> PointerAllocator::MallocWithCare(uint64_t size,
                                                             Lane& lane,
                                                             CUstream stream) {
  if (size == 0) return 0;
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, Visit(lane, stream));
  Arena& arena = *lane.arena;
  std::shared_ptr<SharedBuffer> buffer;
  Allocation allocation;
  if (graph != nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(
        buffer, graph->Allocate(size, lane.arena, nullptr,
                                captures_.GroupOf(driver_, stream).get()));
    allocation = buffer->allocation();
  } else if (const BiasedLock::Guard guard(arena.lock());
             !arena.TryAllocate(size, allocation)) {
    allocation = {};
  }
  if (allocation.address == 0) {
    STOWAGE_ASSIGN_OR_RETURN(allocation, pool_->Allocate(arena, size));
  }
  const BiasedLock::Guard guard(arena.lock());
  allocation.tag = TagOf(lane) | (buffer != nullptr ? kShared : 0);
  lane.buffers.Insert(allocation.address, allocation);
  if (buffer != nullptr) {
    lane.shared.emplace(allocation.address, std::move(buffer));
  } else if (arena.NeedsUpkeep()) {
    pool_->Upkeep(arena).IgnoreError();
  }
  return allocation.address;
}

std::shared_ptr<SharedBuffer> PointerAllocator::ShareIn(Lane& lane,
                                                        CUdeviceptr pointer,
                                                        bool remove) {
  const BiasedLock::Guard guard(lane.arena->lock());
  std::shared_ptr<SharedBuffer> buffer;
  lane.buffers.TakeIf(pointer, [&](Allocation& allocation) {
    buffer = (allocation.tag & kShared) != 0
                 ? lane.shared.at(pointer)
                 : std::make_shared<SharedBuffer>(pool_, lane.arena, allocation,
                                                  lane.arena->clock().key(),
                                                  lane.arena, 0);
    if ((allocation.tag & ~kShared) != TagOf(lane)) buffer->LoseStream();
    allocation.tag |= kShared;
    if (remove) {
      lane.shared.erase(pointer);
    } else {
      lane.shared.emplace(pointer, buffer);
    }
    return remove;
  });
  return buffer;
}

absl::StatusOr<PointerAllocator::Found> PointerAllocator::Share(
    CUdeviceptr pointer, Lane& near, bool remove) {
  for (Lane* lane : {&near, near.last_supplier.load()}) {
    if (lane == nullptr) continue;
    if (auto buffer = ShareIn(*lane, pointer, remove)) {
      return Found{lane, std::move(buffer)};
    }
  }
  const std::lock_guard lock(mutex_);
  for (const auto& lane : lanes_) {
    if (auto buffer = ShareIn(*lane, pointer, remove)) {
      near.last_supplier = lane.get();
      return Found{lane.get(), std::move(buffer)};
    }
  }
  return NotLiveError(pointer);
}

absl::StatusOr<uint64_t> PointerAllocator::SizeOf(CUdeviceptr pointer) {
  if (InForkedChild()) return ForkedChildError();
  if (pointer == 0) return NotLiveError(pointer);
  const std::lock_guard lock(mutex_);
  for (const auto& lane : lanes_) {
    const std::lock_guard arena_lock(lane->arena->lock());
    if (const Allocation* live = lane->buffers.Find(pointer)) return live->size;
  }
  return NotLiveError(pointer);
}

absl::Status PointerAllocator::NotLiveError(CUdeviceptr pointer) const {
  return MakeError(
      ErrorKind::kNeverIssued,
      absl::StrFormat("pointer %#x is not a live allocation on device %d",
                      pointer, context_.device()));
}

absl::Status PointerAllocator::RecordWithCare(CUdeviceptr pointer, Lane& lane,
                                              CUstream stream) {
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, Visit(lane, stream));
  STOWAGE_ASSIGN_OR_RETURN(const Found found, Share(pointer, lane, false));
  if (graph != nullptr) {
    // The lane may still serve an earlier stream with this handle.
    found.buffer->Record(
        {lane.arena, std::make_shared<CudaStream>(context_, stream)});
    graph->Hold(found.buffer);
    return absl::OkStatus();
  }
  const BiasedLock::Guard guard(lane.arena->lock());
  found.buffer->Record({lane.arena, std::static_pointer_cast<CudaStream>(
                                        lane.arena->clock().stream())});
  return absl::OkStatus();
}

// A recorded stream outlives the buffer, so it may be touched here.
void PointerAllocator::FenceRecordedStreams(
    const std::shared_ptr<SharedBuffer>& buffer) {
  for (const SharedBuffer::Recorded& recorded : buffer->TakeRecorded()) {
    const auto graph = captures_.Observe(*recorded.stream);
    if (graph.ok() && *graph != nullptr) (*graph)->Hold(buffer);
    const std::lock_guard lock(recorded.user->lock());
    StreamClock& clock = recorded.user->clock();
    buffer->AddFence(clock.NextFence());
    if (clock.stream() == recorded.stream) clock.Tick().IgnoreError();
  }
}

absl::Status PointerAllocator::FreeWithCare(CUdeviceptr pointer, Lane& lane,
                                            CUstream stream) {
  const auto visited = Visit(lane, stream);
  // Buffers are often freed while a failed capture unwinds.
  const bool failed_capture = KindOf(visited.status()) == ErrorKind::kCapturing;
  if (!failed_capture) STOWAGE_RETURN_IF_ERROR(visited.status());
  const std::shared_ptr<GraphMemory> graph = visited.value_or(nullptr);
  if (stream == CU_STREAM_PER_THREAD && graph == nullptr && !failed_capture) {
    const BiasedLock::Guard guard(lane.arena->lock());
    if (FreeUnshared(lane, pointer, [] { return true; })) {
      if (lane.arena->NeedsUpkeep()) pool_->Upkeep(*lane.arena).IgnoreError();
      return absl::OkStatus();
    }
  }
  STOWAGE_ASSIGN_OR_RETURN(const Found found, Share(pointer, lane, true));
  SharedBuffer& buffer = *found.buffer;
  buffer.Kill();
  FenceRecordedStreams(found.buffer);
  if (graph != nullptr) {
    if (graph->IsTemporary(buffer, *lane.arena)) return absl::OkStatus();
    graph->Hold(found.buffer);
  }

  // The buffer's own arena waits for its stream; the others need fences.
  const bool from_graph = buffer.arena() != found.owner->arena;
  if (from_graph && found.owner != &lane) {
    const std::lock_guard lock(found.owner->arena->lock());
    buffer.AddFence(
        found.owner->arena->clock().NextFenceHolding(buffer.allocation().size));
  }
  if (!from_graph && found.owner == &lane) return absl::OkStatus();
  const BiasedLock::Guard guard(lane.arena->lock());
  StreamClock& clock = lane.arena->clock();
  buffer.AddFence(clock.NextFence());
  clock.CountUnfenced(buffer.allocation().size);
  if (graph == nullptr && !failed_capture &&
      (from_graph || lane.arena->NeedsUpkeep())) {
    clock.Tick().IgnoreError();
  }
  return absl::OkStatus();
}

}  // namespace stowage
