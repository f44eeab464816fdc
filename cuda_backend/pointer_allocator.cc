// Lanes and the hot paths. pointer_allocator_sharing.cc has the slow paths.

#include "stowage/cuda_backend/pointer_allocator.h"

#include <utility>

#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/annex.h"

namespace stowage {

PointerAllocator::PointerAllocator(const Context& context,
                                   std::shared_ptr<Pool> pool,
                                   CaptureRegistry& captures,
                                   UserContexts& users)
    : context_(context),
      driver_(context.driver()),
      pool_(std::move(pool)),
      captures_(captures),
      users_(users) {}

PointerAllocator::~PointerAllocator() {
  if (InForkedChild()) return;
  for (const auto& lane : lanes_) {
    for (const auto& [pointer, buffer] : lane->shared) buffer->Kill();
    lane->shared.clear();
    {
      const std::lock_guard lock(lane->arena->lock());
      lane->buffers.ForEach([&](uint64_t, const Allocation& allocation) {
        if ((allocation.tag & kShared) != 0) return;
        lane->arena->Kill(allocation);
        lane->arena->Free(allocation);
      });
    }
    pool_->CloseArena(*lane->arena);
  }
}

inline PointerAllocator::Lane& PointerAllocator::LaneOf(CUstream stream) {
  const void* key = KeyOf(stream);
  std::atomic<Lane*>& bucket =
      buckets_[reinterpret_cast<uintptr_t>(key) * 0x9e3779b97f4a7c15 >>
               (64 - kBucketsLog2)];
  for (Lane* lane = bucket.load(std::memory_order_acquire); lane != nullptr;
       lane = lane->next_in_bucket) {
    if (ABSL_PREDICT_TRUE(lane->key == key)) return *lane;
  }
  return AddLane(key, stream, bucket);
}

[[gnu::noinline]] PointerAllocator::Lane& PointerAllocator::AddLane(
    const void* key, CUstream stream, std::atomic<Lane*>& bucket) {
  const std::lock_guard lock(mutex_);
  for (Lane* lane = bucket; lane != nullptr; lane = lane->next_in_bucket) {
    if (lane->key == key) return *lane;
  }
  Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>());
  lane.key = key;
  lane.next_in_bucket = bucket;
  lane.stream_id = kUnknownStream;
  // Only the legacy stream is sure to be the same one for ever.
  lane.arena =
      IsLegacyStream(stream)
          ? pool_->OpenArena(std::make_shared<CudaStream>(context_, stream),
                             Reach::kLastResort, kMinAlignment)
          : pool_->OpenArena(nullptr, Reach::kOwnCalls, kMinAlignment);
  const std::lock_guard arena_lock(lane.arena->lock());
  lane.arena->SetLiveLister([&lane](Arena::Visitor visit) {
    lane.buffers.ForEach([&](uint64_t, const Allocation& a) { visit(a); });
  });
  bucket = &lane;
  return lane;
}

// Whether the stream is surely not being captured.
inline bool PointerAllocator::IsPlainStream(CUstream stream) const {
  if (ABSL_PREDICT_FALSE(IsDefaultStream(stream))) {
    return IsLegacyStream(stream);
  }
  return !MayBeCapturing(driver_, stream);
}

[[gnu::flatten]] absl::StatusOr<CUdeviceptr> PointerAllocator::Malloc(
    uint64_t size, CUstream stream) {
  if (ABSL_PREDICT_FALSE(InForkedChild())) return ForkedChildError();
  Lane& lane = LaneOf(stream);
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
  if (IsPlainStream(stream) &&
      (IsLegacyStream(stream) ||
       (driver_.StreamGetId(stream, &id) == CUDA_SUCCESS &&
        id == lane.stream_id.load(std::memory_order_acquire)))) {
    const BiasedLock::Guard guard(lane.arena->lock());
    Allocation allocation;
    if (ABSL_PREDICT_TRUE(lane.arena->TryAllocate(size, allocation))) {
      allocation.tag = TagOf(lane);
      lane.buffers.Insert(allocation.address, allocation);
      return allocation.address;
    }
  }
  return MallocWithCare(size, lane, stream);
}

[[gnu::flatten]] absl::Status PointerAllocator::Free(CUdeviceptr pointer,
                                                     CUstream stream) {
  if (ABSL_PREDICT_FALSE(pointer == 0 || InForkedChild())) {
    return absl::OkStatus();
  }
  Lane& lane = LaneOf(stream);
  Arena& arena = *lane.arena;
  bool freed = false;
  {
    const BiasedLock::Guard guard(arena.lock());
    freed = FreeUnshared(lane, pointer, [&] { return IsPlainStream(stream); });
    if (ABSL_PREDICT_TRUE(freed && !arena.NeedsUpkeep())) {
      return absl::OkStatus();
    }
  }
  if (!freed) return FreeWithCare(pointer, lane, stream);
  // The buffer is free either way, and a later call will try again.
  if (FollowStream(lane, stream).ok()) Upkeep(lane);
  return absl::OkStatus();
}

absl::StatusOr<CUdeviceptr> PointerAllocator::MallocIn(Annex& annex,
                                                       uint64_t size,
                                                       CUstream stream) {
  if (size == 0) return 0;
  Lane& lane = LaneOf(stream);
  STOWAGE_ASSIGN_OR_RETURN(const auto graph, Visit(lane, stream));
  if (graph == nullptr) Upkeep(lane);
  STOWAGE_ASSIGN_OR_RETURN(Allocation allocation,
                           annex.Allocate(*lane.arena, size, 0));
  {
    const BiasedLock::Guard guard(lane.arena->lock());
    allocation.tag = TagOf(lane);
    lane.buffers.Insert(allocation.address, allocation);
  }
  if (graph != nullptr) {
    graph->Hold(ShareIn(lane, allocation.address, false));
  }
  return allocation.address;
}

absl::Status PointerAllocator::RecordStream(CUdeviceptr pointer,
                                            CUstream stream) {
  if (pointer == 0 || InForkedChild()) return absl::OkStatus();
  return RecordWithCare(pointer, LaneOf(stream), stream);
}

}  // namespace stowage
