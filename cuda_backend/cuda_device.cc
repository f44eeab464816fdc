#include "stowage/cuda_backend/cuda_device.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/check/checked_mode.h"
#include "stowage/cuda_backend/device_pages.h"
#include "stowage/cuda_backend/driver_pool.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/cuda_backend/pointer_allocator.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {
namespace {

using Backing = CudaDevice::Backing;

template <typename Key, typename Value>
struct Directory {
  // Never destroyed: static objects may free buffers at exit.
  static Directory& Get() {
    static auto* const directory = new Directory;
    return *directory;
  }

  std::mutex mutex;
  absl::flat_hash_map<Key, Value> entries;
};

using SharedDevices = Directory<int, std::shared_ptr<CudaDevice>>;
using DevicesByPool = Directory<const Pool*, std::weak_ptr<CudaDevice>>;

absl::StatusOr<Backing> BackingFromEnvironment() {
  const char* name = std::getenv("STOWAGE_BACKING");  // NOLINT: never set here.
  if (name == nullptr || *name == '\0') return Backing::kAuto;
  if (absl::EqualsIgnoreCase(name, "virtual")) return Backing::kVirtualMemory;
  if (absl::EqualsIgnoreCase(name, "driver")) return Backing::kDriverPool;
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("STOWAGE_BACKING is \"", name,
                                "\", but must be \"virtual\" or \"driver\""));
}

absl::StatusOr<Backing> ChooseBacking(const Context& context, Backing wanted) {
  if (wanted == Backing::kAuto) {
    STOWAGE_ASSIGN_OR_RETURN(wanted, BackingFromEnvironment());
  }
  if (wanted == Backing::kDriverPool) return wanted;
  STOWAGE_ASSIGN_OR_RETURN(const bool supported,
                           DevicePages::IsSupported(context));
  if (supported) return Backing::kVirtualMemory;
  if (wanted == Backing::kAuto) return Backing::kDriverPool;
  return MakeError(ErrorKind::kUnavailable,
                   absl::StrCat("device ", context.device(),
                                " has no virtual memory management"));
}

absl::StatusOr<std::shared_ptr<Pool>> NewPool(
    const Context& context, Backing backing,
    std::shared_ptr<UserContexts> users) {
  const Driver& driver = context.driver();
  size_t capacity = 0;
  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.DeviceTotalMem(&capacity, context.device()),
                 "cuDeviceTotalMem"));
  if (backing == Backing::kDriverPool) {
    return DriverPool::Create(context, capacity, std::move(users));
  }
  return PagePool::Create(
      std::make_unique<DevicePages>(context, capacity, std::move(users)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<CudaDevice>> CudaDevice::Get(int ordinal) {
  if (InForkedChild()) return ForkedChildError();
  auto& shared = SharedDevices::Get();
  const std::lock_guard lock(shared.mutex);
  if (const auto it = shared.entries.find(ordinal);
      it != shared.entries.end()) {
    return it->second;
  }
  STOWAGE_ASSIGN_OR_RETURN(auto device, Create(ordinal));
  return shared.entries[ordinal] = std::move(device);
}

absl::StatusOr<std::shared_ptr<CudaDevice>> CudaDevice::Create(
    int ordinal, Backing backing) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(ordinal));
  SweepGraveyard();
  STOWAGE_ASSIGN_OR_RETURN(backing, ChooseBacking(*context, backing));
  auto users = std::make_shared<UserContexts>(*context);
  STOWAGE_ASSIGN_OR_RETURN(auto pool, NewPool(*context, backing, users));
  pool->tracker().SetName(absl::StrCat("cuda", ordinal), ordinal);
  STOWAGE_RETURN_IF_ERROR(ApplyCheckedMode(*context, *pool));
  std::shared_ptr<CudaDevice> device(
      new CudaDevice(*context, backing, std::move(pool), std::move(users)));
  auto& by_pool = DevicesByPool::Get();
  const std::lock_guard lock(by_pool.mutex);
  by_pool.entries[device->pool_.get()] = device;
  return device;
}

std::shared_ptr<CudaDevice> CudaDevice::Of(const Pool& pool) {
  auto& by_pool = DevicesByPool::Get();
  const std::lock_guard lock(by_pool.mutex);
  const auto it = by_pool.entries.find(&pool);
  return it == by_pool.entries.end() ? nullptr : it->second.lock();
}

void CudaDevice::AddUser(const Pool& pool, const Context& user) {
  if (const auto device = Of(pool)) device->users_->Add(user);
}

CudaDevice::CudaDevice(const Context& context, Backing backing,
                       std::shared_ptr<Pool> pool,
                       std::shared_ptr<UserContexts> users)
    : context_(context),
      backing_(backing),
      pool_(std::move(pool)),
      users_(std::move(users)),
      captures_(std::make_unique<CaptureRegistry>(pool_)),
      pointers_(std::make_unique<PointerAllocator>(context, pool_, *captures_,
                                                   *users_)),
      peers_{context.device()} {
  if (const absl::StatusOr<PagePool*> pages = VirtualPool(); pages.ok()) {
    growable_ = &(*pages)->OpenAnnex(Annex::Use::kPrivate);
    shareable_ = &(*pages)->OpenAnnex(Annex::Use::kExport);
  }
}

CudaDevice::~CudaDevice() {
  if (InForkedChild()) return;
  SweepGraveyard();
  auto& by_pool = DevicesByPool::Get();
  const std::lock_guard lock(by_pool.mutex);
  by_pool.entries.erase(pool_.get());
}

MemoryPool& CudaDevice::pool() { return *pool_; }

absl::Status CudaDevice::CollectFreed() {
  return InForkedChild() ? ForkedChildError() : pool_->CollectAfterDrain();
}

absl::Status CudaDevice::CheckWrites() { return CheckWritesIn(*pool_); }

bool CudaDevice::in_checked_mode() const { return pool_->broker() != nullptr; }

absl::Status CudaDevice::EnablePeerAccess(int peer) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* user, Context::Get(peer));
  const std::lock_guard lock(peers_mutex_);
  if (std::count(peers_.begin(), peers_.end(), peer) > 0) {
    return absl::OkStatus();
  }
  const Driver& driver = context_.driver();
  int possible = 0;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver, driver.DeviceCanAccessPeer(&possible, peer, context_.device()),
      "cuDeviceCanAccessPeer"));
  if (possible == 0) {
    return MakeError(
        ErrorKind::kForeignId,
        absl::StrCat("device ", peer, " has no peer access to the memory of ",
                     "device ", context_.device()));
  }
  users_->Add(*user);
  STOWAGE_RETURN_IF_ERROR(
      backing_ == Backing::kDriverPool
          ? static_cast<DriverPool&>(*pool_).AddPeer(peer)
          : static_cast<PagePool&>(*pool_).ChangeAccess([&](PageSource& pages) {
              static_cast<DevicePages&>(pages).AddPeer(peer);
            }));
  peers_.push_back(peer);
  return absl::OkStatus();
}

absl::StatusOr<CUdeviceptr> CudaDevice::Malloc(uint64_t size, CUstream stream) {
  return pointers_->Malloc(size, stream);
}

absl::StatusOr<CUdeviceptr> CudaDevice::Malloc(uint64_t size, CUstream stream,
                                               const Placement& placement) {
  if (placement.IsOrdinary()) return Malloc(size, stream);
  STOWAGE_RETURN_IF_ERROR(CheckFixedSize(placement));
  STOWAGE_ASSIGN_OR_RETURN(Annex * annex, AnnexFor(size, placement));
  return pointers_->MallocIn(*annex, size, stream);
}

absl::Status CudaDevice::CheckFixedSize(const Placement& placement) {
  if (placement.max_size == 0) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   "only a handle from Alloc can have a max_size");
}

absl::StatusOr<PagePool*> CudaDevice::VirtualPool() {
  if (InForkedChild()) return ForkedChildError();
  if (backing_ == Backing::kVirtualMemory) {
    return static_cast<PagePool*>(pool_.get());
  }
  return MakeError(ErrorKind::kUnavailable,
                   "buffers that grow, sleep or are shared need virtual "
                   "memory, and this pool runs on the driver's");
}

absl::StatusOr<Annex*> CudaDevice::AnnexFor(uint64_t size,
                                            const Placement& placement) {
  STOWAGE_RETURN_IF_ERROR(VirtualPool().status());
  const GroupPlace* group = placement.group;
  const char* fault = nullptr;
  if (placement.shareable && (placement.max_size > 0 || group != nullptr)) {
    fault = "a shareable buffer can neither grow nor sleep";
  } else if (placement.max_size > 0 && size > placement.max_size) {
    fault = "the size is larger than the max_size";
  } else if (group != nullptr && group->device_.get() != this) {
    fault = "the sleep group belongs to another device or pool";
  }
  if (fault != nullptr) return MakeError(ErrorKind::kInvalidArgument, fault);
  if (group != nullptr) return &group->annex_;
  return placement.shareable ? shareable_ : growable_;
}

absl::StatusOr<CudaDevice::ShareablePage> CudaDevice::ShareablePageAt(
    CUdeviceptr pointer) {
  STOWAGE_RETURN_IF_ERROR(VirtualPool().status());
  const Page page = shareable_->PageAt(pointer);
  if (page.size > 0) return ShareablePage{page.handle, pointer, page.size};
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrFormat("no buffer that was allocated as shareable "
                                   "starts at %#x on device %d",
                                   pointer, context_.device()));
}

absl::Status CudaDevice::Free(CUdeviceptr pointer, CUstream stream) {
  return pointers_->Free(pointer, stream);
}

absl::Status CudaDevice::RecordStream(CUdeviceptr pointer, CUstream stream) {
  return pointers_->RecordStream(pointer, stream);
}

absl::StatusOr<uint64_t> CudaDevice::SizeOf(CUdeviceptr pointer) {
  return pointers_->SizeOf(pointer);
}

std::shared_ptr<GraphGroup> CudaDevice::NewGraphGroup() {
  return std::make_shared<GraphGroup>();
}

absl::Status CudaDevice::SetGraphGroup(CUstream stream,
                                       std::shared_ptr<GraphGroup> group) {
  if (InForkedChild()) return ForkedChildError();
  if (IsLegacyStream(stream)) {
    return MakeError(ErrorKind::kInvalidArgument,
                     "the legacy default stream cannot be captured");
  }
  captures_->SetGroup(context_.driver(), stream, std::move(group));
  return absl::OkStatus();
}

}  // namespace stowage
