#include "stowage/cuda_backend/graph_heap.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/annex.h"

namespace stowage {
namespace {

constexpr Range kEverywhere = {0, ~uint64_t{0}};

// A size that no heap can have stays as it is, for the pool to refuse.
uint64_t Padded(uint64_t size, uint64_t unit = kMinAlignment) {
  return size > Heap::kMaxBlockSize ? size : RoundUp(size, unit);
}

}  // namespace

GraphHeap::GraphHeap(std::shared_ptr<CudaDevice> device,
                     std::shared_ptr<const GroupPlace> group)
    : device_(std::move(device)),
      group_(std::move(group)),
      arena_(device_->pool_->OpenArena(nullptr, Reach::kNever, kMinAlignment)),
      lister_(
          device_->pool_->OpenArena(nullptr, Reach::kNever, kMinAlignment)) {
  const std::lock_guard lock(lister_->lock());
  lister_->SetLiveLister([this](Arena::Visitor visit) {
    for (const auto& [address, chunk] : chunks_)
      visit(chunk.lease->allocation());
  });
}

GraphHeap::~GraphHeap() {
  if (InForkedChild()) return;
  live_.clear();
  Close();
  device_->pool_->CloseArena(*lister_);
}

absl::StatusOr<GraphHeap::StreamKey> GraphHeap::Visit(CUstream handle) {
  const StreamKey key{handle, KeyOf(handle)};
  if (handle != CU_STREAM_PER_THREAD) return key;
  const uint64_t serial = CurrentThread().serial;
  uint64_t& last = threads_.try_emplace(key, serial).first->second;
  if (last == serial) return key;
  STOWAGE_RETURN_IF_ERROR(DrainContext(device_->context()));
  last = serial;
  if (const auto clock = clocks_.find(key); clock != clocks_.end()) {
    clock->second.TickWith(PassedEvent());
    clock->second.Restart(
        std::make_shared<CudaStream>(device_->context(), handle));
  }
  return key;
}

absl::Status GraphHeap::CheckOpen() const {
  if (!closed_) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument, "the graph heap is closed");
}

absl::Status GraphHeap::NotLive(CUdeviceptr pointer) const {
  return MakeError(
      ErrorKind::kNeverIssued,
      absl::StrFormat("pointer %#x is not live in this graph heap", pointer));
}

absl::StatusOr<CUdeviceptr> GraphHeap::Malloc(uint64_t size, CUstream handle) {
  if (InForkedChild()) return ForkedChildError();
  if (size == 0) return 0;
  const uint64_t padded = Padded(size);
  std::unique_lock lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(CheckOpen());
  STOWAGE_ASSIGN_OR_RETURN(const StreamKey stream, Visit(handle));
  if (group_ != nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(const Annex* annex,
                             device_->AnnexFor(size, {.group = group_.get()}));
    STOWAGE_RETURN_IF_ERROR(annex->CheckAwake("cannot allocate"));
  }
  BlockId id = kNoBlock;
  if (size <= Heap::kMaxBlockSize) {
    if (heaps_[stream].Find(padded) == kNoBlock) FreePassedWaiters();
    id = heaps_[stream].Allocate(padded);
  }
  if (id == kNoBlock) {
    STOWAGE_ASSIGN_OR_RETURN(const Range range, Grow(size, stream, lock));
    Heap& heap = heaps_[stream];
    const BlockId free = heap.Add(range);
    id = heap.Carve(free, heap.range(free).Front(padded));
  }
  const CUdeviceptr pointer = heaps_[stream].range(id).begin;
  live_[pointer] = {size, stream, id};
  return pointer;
}

absl::StatusOr<Range> GraphHeap::Grow(uint64_t size, StreamKey stream,
                                      std::unique_lock<std::mutex>& lock) {
  // The driver's allocations must not merge, so each keeps an unused end.
  const uint64_t seam = device_->backing() == CudaDevice::Backing::kDriverPool
                            ? kMinAlignment
                            : 0;
  const uint64_t usable = Padded(size, kGranule);
  const std::shared_ptr<Pool>& pool = device_->pool_;
  ++arena_users_;
  lock.unlock();
  const auto taken = TakeChunk(std::max(usable, usable + seam));
  lock.lock();
  LeaveArena();
  STOWAGE_RETURN_IF_ERROR(taken.status());
  const Range range{taken->address, taken->address + usable};
  {
    const std::lock_guard listing(lister_->lock());
    chunks_[range.begin] = {
        range, stream,
        std::make_unique<Lease>(pool, arena_, *taken, Pool::kLostStream)};
  }
  if (closed_) ReturnIdleChunks(range);
  STOWAGE_RETURN_IF_ERROR(CheckOpen());
  return range;
}

absl::StatusOr<Allocation> GraphHeap::TakeChunk(uint64_t size) {
  if (group_ == nullptr) return device_->pool_->Allocate(*arena_, size);
  STOWAGE_ASSIGN_OR_RETURN(Annex* const annex,
                           device_->AnnexFor(size, {.group = group_.get()}));
  return annex->Allocate(*arena_, size, /*max_size=*/0);
}

void GraphHeap::LeaveArena() {
  if (--arena_users_ == 0) device_->pool_->CloseArena(*arena_);
}

absl::Status GraphHeap::Free(CUdeviceptr pointer) {
  if (pointer == 0 || InForkedChild()) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  auto node = live_.extract(pointer);
  if (node.empty()) return NotLive(pointer);
  if (closed_) {
    ReturnIdleChunks({pointer, pointer + node.mapped().size});
    return absl::OkStatus();
  }
  Waiter waiter{std::move(node.mapped())};
  for (const StreamKey& stream : waiter.block.recorded) {
    StreamClock& clock = clocks_.at(stream);
    waiter.fences.Add(clock.NextFence());
    // A stream that is being captured is fenced once that has ended.
    clock.Tick().IgnoreError();
  }
  Route(std::move(waiter));
  return absl::OkStatus();
}

absl::Status GraphHeap::RecordStream(CUdeviceptr pointer, CUstream handle) {
  if (pointer == 0 || InForkedChild()) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  STOWAGE_ASSIGN_OR_RETURN(const StreamKey stream, Visit(handle));
  const auto it = live_.find(pointer);
  if (it == live_.end()) return NotLive(pointer);
  auto& recorded = it->second.recorded;
  if (stream == it->second.stream ||
      std::count(recorded.begin(), recorded.end(), stream) > 0) {
    return absl::OkStatus();
  }
  if (!clocks_.contains(stream)) {
    const Context* context = &device_->context();
    if (!IsDefaultStream(handle) &&
        !MayBeCapturing(context->driver(), handle)) {
      STOWAGE_ASSIGN_OR_RETURN(context, ContextOfStream(*context, handle));
    }
    device_->users_->Add(*context);
    clocks_.try_emplace(stream, std::make_shared<CudaStream>(*context, handle),
                        Reach::kAlways);
  }
  recorded.push_back(stream);
  return absl::OkStatus();
}

void GraphHeap::Route(Waiter waiter) {
  if (FencePtr fence = waiter.fences.Unpassed()) {
    waiters_.Push({std::move(fence), std::move(waiter)});
  } else {
    heaps_[waiter.block.stream].Free(waiter.block.id);
  }
}

void GraphHeap::FreePassedWaiters() {
  for (auto& [stream, clock] : clocks_) {
    if (clock.awaited()) clock.Tick().IgnoreError();
  }
  for (auto& entry : waiters_.TakePassed()) Route(std::move(entry.item));
}

absl::Status GraphHeap::Restore(absl::Span<const Buffer> buffers) {
  if (InForkedChild()) return ForkedChildError();
  const std::lock_guard lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(CheckOpen());
  std::map<StreamKey, Heap> heaps;
  for (const auto& [address, chunk] : chunks_) {
    heaps[chunk.stream].Add(chunk.range);
  }
  // The free blocks by their ends. Each keeps its id while it is cut from
  // below.
  std::map<uint64_t, std::pair<StreamKey, BlockId>> spare;
  for (const auto& [stream, heap] : heaps) {
    heap.ForEachFree(0, [&, stream = stream](BlockId id, Range range) {
      spare[range.end] = {stream, id};
    });
  }

  std::vector<Buffer> sorted(buffers.begin(), buffers.end());
  std::sort(sorted.begin(), sorted.end(),
            [](Buffer a, Buffer b) { return a.pointer < b.pointer; });
  std::map<CUdeviceptr, Block> live;
  for (const auto [pointer, size] : sorted) {
    const Range part{pointer, pointer + Padded(size)};
    const auto it = spare.upper_bound(pointer);
    if (it == spare.end() || part.empty() || pointer % kMinAlignment != 0 ||
        !heaps[it->second.first].range(it->second.second).Contains(part)) {
      return MakeError(ErrorKind::kInvalidArgument,
                       absl::StrFormat("the %d bytes at %#x are no buffer of "
                                       "this graph heap, or overlap another",
                                       size, pointer));
    }
    const auto [stream, id] = it->second;
    live[pointer] = {size, stream, heaps[stream].Carve(id, part)};
    if (part.end == it->first) spare.erase(it);
  }

  if (!waiters_.empty() ||
      std::any_of(live_.begin(), live_.end(), [](const auto& entry) {
        return !entry.second.recorded.empty();
      })) {
    STOWAGE_RETURN_IF_ERROR(device_->users_->DrainAll());
  }
  waiters_ = {};
  clocks_.clear();
  heaps_ = std::move(heaps);
  live_ = std::move(live);
  return absl::OkStatus();
}

void GraphHeap::Close() {
  if (InForkedChild()) return;
  const std::lock_guard lock(mutex_);
  if (!std::exchange(closed_, true)) LeaveArena();
  waiters_ = {};
  heaps_.clear();
  ReturnIdleChunks(kEverywhere);
}

GraphHeap::Chunks::iterator GraphHeap::ChunkFrom(uint64_t address) {
  const auto after = chunks_.upper_bound(address);
  return after != chunks_.begin() &&
                 std::prev(after)->second.range.end > address
             ? std::prev(after)
             : after;
}

void GraphHeap::ReturnIdleChunks(Range among) {
  auto it = ChunkFrom(among.begin);
  while (it != chunks_.end() && it->first < among.end) {
    const Chunk& chunk = it->second;
    const auto after = live_.lower_bound(chunk.range.end);
    if (after != live_.begin()) {
      const auto& [pointer, block] = *std::prev(after);
      if (pointer + block.size > chunk.range.begin) {
        ++it;
        continue;
      }
    }
    chunk.lease->Kill();
    const std::lock_guard listing(lister_->lock());
    it = chunks_.erase(it);
  }
}

std::vector<GraphHeap::Run> GraphHeap::Runs() {
  std::vector<Run> runs;
  if (InForkedChild()) return runs;
  const std::lock_guard lock(mutex_);
  auto block = live_.begin();
  const Chunk* previous = nullptr;
  for (const auto& [address, chunk] : chunks_) {
    if (previous == nullptr || previous->range.end != address ||
        previous->stream != chunk.stream) {
      runs.push_back({chunk.range, chunk.stream.first});
    }
    previous = &chunk;
    runs.back().range.end = chunk.range.end;
    for (; block != live_.end() && block->first < chunk.range.end; ++block) {
      runs.back().buffers.push_back({block->first, block->second.size});
    }
  }
  return runs;
}

}  // namespace stowage
