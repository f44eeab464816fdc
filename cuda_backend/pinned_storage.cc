#include "stowage/cuda_backend/pinned_storage.h"

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/cuda_backend/pinned_pages.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {
namespace {

absl::StatusOr<std::shared_ptr<Pool>> NewPool(int device) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  STOWAGE_ASSIGN_OR_RETURN(
      auto pool, PagePool::Create(std::make_unique<PinnedPages>(*context)));
  pool->tracker().SetName(absl::StrCat("pinned", device));
  return pool;
}

absl::StatusOr<std::shared_ptr<Pool>> SharedPool(int device) {
  if (InForkedChild()) return ForkedChildError();
  // Never destroyed: static objects may free buffers at exit.
  static auto* const mutex = new std::mutex;
  static auto* const pools =
      new absl::flat_hash_map<int, std::shared_ptr<Pool>>;
  const std::lock_guard lock(*mutex);
  if (!pools->contains(device)) {
    STOWAGE_ASSIGN_OR_RETURN(auto pool, NewPool(device));
    pools->emplace(device, std::move(pool));
  }
  return pools->at(device);
}

// False also when the answer cannot be had.
bool IsIdle(const CudaStream& stream) {
  const ScopedContext current(stream.context());
  if (!current.status().ok() || stream.IsBlocked().value_or(true)) return false;
  const Driver& driver = stream.context().driver();
  const RelaxedCaptureMode relaxed(driver);
  return relaxed.status().ok() &&
         driver.StreamQuery(stream.handle()) == CUDA_SUCCESS;
}

// If the ledger's stream is being captured, the graph keeps the buffer's
// memory.
absl::Status HoldIfCaptured(Ledger& ledger, CaptureRegistry& captures,
                            StorageId id) {
  if (InForkedChild()) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const auto graph,
                           captures.ObserveStreamOf(*ledger.arena()));
  if (graph == nullptr) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(auto lease, ledger.Hold(id));
  graph->Hold(std::move(lease));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<PinnedStorage>> PinnedStorage::Create(
    int device, CUstream stream, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto pool, SharedPool(device));
  return OnPool(std::move(pool), device, stream, alignment);
}

absl::StatusOr<std::unique_ptr<PinnedStorage>> PinnedStorage::CreateOnNewPool(
    int device, CUstream stream, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto pool, NewPool(device));
  return OnPool(std::move(pool), device, stream, alignment);
}

absl::StatusOr<std::unique_ptr<PinnedStorage>> PinnedStorage::CreateSibling(
    CUstream stream) const {
  return OnPool(ledger().pool(), stream_->context().device(), stream,
                alignment());
}

absl::StatusOr<std::unique_ptr<PinnedStorage>> PinnedStorage::OnPool(
    std::shared_ptr<Pool> pool, int device, CUstream stream,
    uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  STOWAGE_RETURN_IF_ERROR(CheckStreamIsIn(*context, stream));
  auto wrapped = std::make_shared<CudaStream>(*context, stream);
  STOWAGE_ASSIGN_OR_RETURN(
      auto ledger,
      Ledger::Open(std::move(pool), wrapped, ReachOf(stream), alignment));
  const std::lock_guard lock(ledger->arena()->lock());
  ledger->arena()->CoolFrees();
  return std::unique_ptr<PinnedStorage>(
      new PinnedStorage(std::move(ledger), std::move(wrapped)));
}

PinnedStorage::PinnedStorage(std::shared_ptr<Ledger> ledger,
                             std::shared_ptr<CudaStream> stream)
    : HostStorage(std::move(ledger)),
      stream_(std::move(stream)),
      can_be_captured_(!IsLegacyStream(stream_->handle())),
      captures_(std::make_shared<CaptureRegistry>(this->ledger().pool())) {}

PinnedStorage::~PinnedStorage() {
  if (InForkedChild() ||
      !stream_->CurrentCapture().value_or(Capture()).active())
    return;
  for (const StorageId id : ledger().LiveIds()) {
    HoldIfCaptured(ledger(), *captures_, id).IgnoreError();
  }
}

absl::StatusOr<StorageHandle> PinnedStorage::AllocAfterMiss(uint64_t size) {
  if (size > 0) CatchUp();
  return HostStorage::Alloc(size);
}

absl::Status PinnedStorage::DeallocResolved(StorageId id) {
  CUstream handle = stream_->handle();
  if (can_be_captured_ && !InForkedChild() &&
      (IsDefaultStream(handle) ||
       MayBeCapturing(stream_->context().driver(), handle))) {
    STOWAGE_RETURN_IF_ERROR(HoldIfCaptured(ledger(), *captures_, id));
  }
  return ledger().Dealloc(id);
}

absl::StatusOr<UniqueBuffer> PinnedStorage::AllocBuffer(uint64_t size) {
  STOWAGE_ASSIGN_OR_RETURN(UniqueBuffer plain, HostStorage::AllocBuffer(size));
  if (!can_be_captured_) return plain;
  const Region region = plain.region();
  const StorageHandle handle = plain.handle();
  const BufferTraits traits = plain.traits();
  return UniqueBuffer(
      region, handle, traits,
      [ledger = ledger().shared_from_this(), captures = captures_,
       plain = std::move(plain)] {
        HoldIfCaptured(*ledger, *captures, plain.handle().id).IgnoreError();
      });
}

// Frees the cooling buffers at once if the stream has nothing left to do. An
// event would take some microseconds to pass, while the pool grew.
void PinnedStorage::CatchUp() {
  Arena& arena = *ledger().arena();
  const BiasedLock::Guard guard(arena.lock());
  if (!guard.held() || (arena.cooling().empty() && !arena.clock().awaited())) {
    return;
  }
  if (IsIdle(*stream_)) {
    for (const Allocation& cooled : arena.cooling()) arena.Free(cooled);
    arena.cooling().clear();
    if (arena.clock().awaited()) arena.clock().TickWith(PassedEvent());
  } else {
    ledger().pool()->RetireCooling(ledger().arena());
    // If this fails, the fence gets its event from a later tick.
    arena.clock().Tick().IgnoreError();
  }
}

Region PinnedStorage::RegionOf(const StorageResource& resource) const {
  const Context& context = stream_->context();
  return {resource.pointer, resource.size,
          StorageKind::Pinned(context.device()), context.handle()};
}

absl::StatusOr<Buffer> AllocWriteCombined(int device, uint64_t size) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  Region region{0, size, StorageKind::Pinned(device), context->handle()};
  if (size == 0) return Buffer::Unowned(region);
  void* start = nullptr;
  STOWAGE_RETURN_IF_ERROR(CallDriver(*context, "cuMemHostAlloc", [&] {
    return context->driver().MemHostAlloc(&start, size,
                                          CU_MEMHOSTALLOC_PORTABLE |
                                              CU_MEMHOSTALLOC_DEVICEMAP |
                                              CU_MEMHOSTALLOC_WRITECOMBINED);
  }));
  region.address = reinterpret_cast<uint64_t>(start);
  const auto release = [context](void* at) {
    CallDriver(*context, "cuMemFreeHost", [&] {
      return context->driver().MemFreeHost(at);
    }).IgnoreError();
  };
  return Buffer::Own(region, std::shared_ptr<void>(start, release));
}

}  // namespace stowage
