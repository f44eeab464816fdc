#include "stowage/cuda_backend/driver_pool.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/device_pages.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

// The arena's stream, if it can take real work now.
absl::StatusOr<const CudaStream*> UsableStream(Arena& arena) {
  const auto* stream =
      static_cast<const CudaStream*>(arena.clock().stream().get());
  if (stream == nullptr) return nullptr;
  STOWAGE_ASSIGN_OR_RETURN(const bool blocked, stream->IsBlocked());
  return blocked ? nullptr : stream;
}

// Takes out a freed buffer of exactly `padded` bytes, and returns its address
// or 0.
uint64_t TakeLooseFree(Arena& arena, uint64_t padded) {
  std::vector<Range>& frees = arena.loose_frees();
  const auto match =
      std::find_if(frees.rbegin(), frees.rend(),
                   [&](Range range) { return range.size() == padded; });
  if (match == frees.rend()) return 0;
  const uint64_t address = std::exchange(*match, frees.back()).begin;
  frees.pop_back();
  return address;
}

}  // namespace

absl::StatusOr<std::shared_ptr<DriverPool>> DriverPool::Create(
    const Context& context, uint64_t capacity,
    std::shared_ptr<UserContexts> users) {
  std::shared_ptr<DriverPool> pool(
      new DriverPool(context, capacity, std::move(users)));
  const Driver& driver = context.driver();
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuStreamCreate", [&] {
    return driver.StreamCreate(&pool->own_stream_, CU_STREAM_NON_BLOCKING);
  }));
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = FullAccessFor(context.device()).location;
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuMemPoolCreate", [&] {
    return driver.MemPoolCreate(&pool->handle_, &properties);
  }));
  // At the default of 0, every synchronisation would empty the pool.
  cuuint64_t threshold = std::numeric_limits<cuuint64_t>::max();
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuMemPoolSetAttribute", [&] {
    return driver.MemPoolSetAttribute(
        pool->handle_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  }));
  return pool;
}

DriverPool::DriverPool(const Context& context, uint64_t capacity,
                       std::shared_ptr<UserContexts> users)
    : Pool(capacity),
      context_(context),
      driver_(context.driver()),
      users_(std::move(users)) {}

DriverPool::~DriverPool() {
  DropBroker();
  if (inherited()) return;
  const auto insist = [this](const char* name, auto call) {
    Insist([&] { return CallDriver(context_, name, call); }).IgnoreError();
  };
  if (handle_ != nullptr) {
    Insist([this] { return Trim(); }).IgnoreError();
    insist("cuMemPoolDestroy", [&] { return driver_.MemPoolDestroy(handle_); });
  }
  if (own_stream_ != nullptr) {
    insist("cuStreamDestroy",
           [&] { return driver_.StreamDestroy(own_stream_); });
  }
}

absl::Status DriverPool::AddPeer(int device) {
  const CUmemAccessDesc access = FullAccessFor(device);
  return CallDriver(context_, "cuMemPoolSetAccess", [&] {
    return driver_.MemPoolSetAccess(handle_, &access, 1);
  });
}

absl::StatusOr<uint64_t> DriverPool::Take(uint64_t size, uint64_t alignment,
                                          CUstream stream) {
  CUdeviceptr pointer = 0;
  ++calls_;
  const absl::Status status =
      CallDriver(context_, "cuMemAllocFromPoolAsync", [&] {
        return driver_.MemAllocFromPoolAsync(
            &pointer, size + alignment - kMinAlignment, handle_, stream);
      });
  if (KindOf(status) == ErrorKind::kOutOfMemory) return 0;
  STOWAGE_RETURN_IF_ERROR(status);
  const uint64_t address = RoundUp(pointer, alignment);
  if (address != pointer) {
    const std::lock_guard lock(shifted_mutex_);
    shifted_.emplace(address, pointer);
  }
  return address;
}

absl::Status DriverPool::GiveBack(Range range, CUstream stream) {
  CUdeviceptr pointer = range.begin;
  {
    const std::lock_guard lock(shifted_mutex_);
    if (auto shifted = shifted_.extract(pointer)) pointer = shifted.mapped();
  }
  ++calls_;
  handed_out_ -= range.size();
  return Insist([&] {
    return CallDriver(context_, "cuMemFreeAsync",
                      [&] { return driver_.MemFreeAsync(pointer, stream); });
  });
}

absl::Status DriverPool::Upkeep(Arena& arena) {
  if (arena.loose_frees().empty()) return Pool::Upkeep(arena);
  STOWAGE_ASSIGN_OR_RETURN(const CudaStream* stream, UsableStream(arena));
  if (stream == nullptr) return absl::OkStatus();
  absl::Status status;
  for (const Range range : arena.loose_frees()) {
    status.Update(GiveBack(range, stream->handle()));
  }
  arena.loose_frees().clear();
  // A trim may be unable to touch such a stream.
  if (arena.clock().reach() != Reach::kAlways) MarkFrees(arena);
  if (arena.NeedsUpkeep()) status.Update(Pool::Upkeep(arena));
  return status;
}

Pool::Provided DriverPool::Provide(const Request& request) {
  Arena& arena = request.arena;
  if (arena.NeedsUpkeep()) STOWAGE_RETURN_IF_ERROR(Upkeep(arena));
  const uint64_t padded = arena.PaddedSize(request.size);
  // What a graph frees cannot go back to the driver, so it is used again here.
  const bool for_graph = arena.clock().reach() == Reach::kNever;
  if (const uint64_t reused = for_graph ? TakeLooseFree(arena, padded) : 0) {
    return arena.Admit(reused, request.size, kNoBlock);
  }
  if (handed_out_ + padded > limit()) return std::nullopt;

  STOWAGE_ASSIGN_OR_RETURN(const CudaStream* stream, UsableStream(arena));
  // Otherwise only the bytes asked for, so that compute-sanitizer sees the end.
  STOWAGE_ASSIGN_OR_RETURN(
      const uint64_t address,
      Take(for_graph ? padded : request.size, arena.alignment(),
           stream != nullptr ? stream->handle() : own_stream_));
  if (address == 0) return std::nullopt;
  handed_out_ += padded;
  if (stream == nullptr) {
    if (absl::Status status = SynchronizeOwnStream(); !status.ok()) {
      Settle({address, address + padded});
      return status;
    }
  }
  return arena.Admit(address, request.size, kNoBlock);
}

void DriverPool::Settle(Range range) {
  GiveBack(range, own_stream_).IgnoreError();
}

absl::Status DriverPool::SynchronizeOwnStream() {
  return CallDriver(context_, "cuStreamSynchronize",
                    [&] { return driver_.StreamSynchronize(own_stream_); });
}

absl::StatusOr<bool> DriverPool::Reserve(uint64_t bytes) {
  // The driver first uses what it holds and has not handed out.
  const uint64_t size = bytes +
                        Attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) -
                        Attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t address,
                           Take(size, kMinAlignment, own_stream_));
  if (address == 0) return false;
  STOWAGE_RETURN_IF_ERROR(GiveBack({address, address}, own_stream_));
  STOWAGE_RETURN_IF_ERROR(SynchronizeOwnStream());
  return true;
}

void DriverPool::MarkFrees(Arena& arena) {
  if (!arena.clock().Tick().ok()) return;
  const std::lock_guard lock(marks_mutex_);
  marks_[arena.clock().key()] = arena.clock().last_fence();
  if (marks_.size() > prune_at_) ObserveMarks();
}

// Needs marks_mutex_. A query alone does not count as having seen the event.
void DriverPool::ObserveMarks() {
  absl::erase_if(marks_, [this](const auto& mark) {
    CUevent event = static_cast<CudaEvent*>(mark.second->event())->handle();
    return mark.second->Passed() &&
           CallDriver(context_, "cuEventSynchronize", [&] {
             return driver_.EventSynchronize(event);
           }).ok();
  });
  prune_at_ = 2 * marks_.size() + kFewMarks;
}

void DriverPool::PrepareForTrim(Arena& arena) {
  if (arena.clock().reach() == Reach::kAlways) MarkFrees(arena);
}

absl::Status DriverPool::ReleaseSettled() {
  {
    const std::lock_guard lock(marks_mutex_);
    ObserveMarks();
  }
  STOWAGE_RETURN_IF_ERROR(SynchronizeOwnStream());
  ++calls_;
  return CallDriver(context_, "cuMemPoolTrimTo",
                    [&] { return driver_.MemPoolTrimTo(handle_, 0); });
}

uint64_t DriverPool::Attribute(CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  Insist([&] {
    return CallDriver(context_, "cuMemPoolGetAttribute", [&] {
      return driver_.MemPoolGetAttribute(handle_, attribute, &value);
    });
  }).IgnoreError();
  return value;
}

void DriverPool::ReadHeld(Statistics& statistics) {
  statistics.held_bytes = Attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  statistics.peak_held_bytes = std::max(
      statistics.held_bytes, Attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH));
  statistics.driver_calls = calls_;
}

void DriverPool::ResetPeakHeld() {
  cuuint64_t zero = 0;
  CallDriver(context_, "cuMemPoolSetAttribute", [&] {
    return driver_.MemPoolSetAttribute(
        handle_, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &zero);
  }).IgnoreError();
}

}  // namespace stowage
