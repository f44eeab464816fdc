#include "stowage/cuda_backend/copier.h"

#include <cstddef>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/cuda_backend/staging.h"
#include "stowage/cuda_backend/stream_order.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

using Type = StorageKind::Type;

// The driver stages pageable memory itself, on one thread. Below this, that is
// as fast as starting more.
constexpr uint64_t kSmallestStaged = 8 * kMiB;

// Whether a storage's stream may have work on the buffer.
bool HasStream(const Buffer& buffer) {
  return buffer.traits().lease != nullptr && buffer.kind().gpu_reachable();
}

// The driver reads pageable memory before its call returns, but memory that
// somebody has pinned only when the stream gets there.
bool IsPageable(const Driver& driver, const Region& region) {
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned int type = 0;
  void* answer = &type;
  return driver.PointerGetAttributes(1, &question, &answer, region.address) ==
             CUDA_SUCCESS &&
         type == 0;
}

// Pooled memory is mapped only for its own GPU and for those that borrow it.
absl::Status CheckIsOnGpuOf(const CudaStream& stream, const Buffer& buffer) {
  const StorageKind kind = buffer.kind();
  const int here = stream.context().device();
  if (kind.type != Type::kDevice || kind.device == here) {
    return absl::OkStatus();
  }
  return MakeError(
      ErrorKind::kInvalidArgument,
      absl::StrCat(buffer.region().ToString(), " needs a copier on device ",
                   kind.device, ", and this one is on device ", here));
}

}  // namespace

absl::Status CheckAwake(const Buffer& buffer) {
  const Lease* lease = buffer.traits().lease;
  return lease != nullptr ? lease->CheckAwake() : absl::OkStatus();
}

absl::Status WaitForStorageOf(const Buffer& buffer) {
  if (!HasStream(buffer)) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const Context* context,
                           Context::Get(buffer.kind().device));
  return RunOnOwnStream(*context, [&](CUstream handle) {
    CudaStream stream(*context, handle);
    return OrderBehind({buffer.traits().lease->owner(), nullptr}, stream,
                       nullptr);
  });
}

absl::StatusOr<std::unique_ptr<Copier>> Copier::Create(int device,
                                                       CUstream stream) {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(device));
  STOWAGE_RETURN_IF_ERROR(CheckStreamIsIn(*context, stream));
  // The staging threads cannot name this thread's per-thread stream. The legacy
  // stream keeps order with it.
  return std::unique_ptr<Copier>(new Copier(std::make_shared<CudaStream>(
      *context, IsDefaultStream(stream) ? nullptr : stream)));
}

Copier::Copier(std::shared_ptr<CudaStream> stream)
    : stream_(std::move(stream)),
      staging_(std::make_unique<Staging>(*stream_)),
      clock_(stream_, Reach::kAlways) {}

Copier::~Copier() {
  if (!Wait().ok()) DrainContext(stream_->context()).IgnoreError();
}

absl::Status Copier::Copy(const Buffer& to, const Buffer& from,
                          std::optional<Rows> rows) {
  STOWAGE_ASSIGN_OR_RETURN(const Rows shape, CheckCopy(to, from, rows));
  if (shape.height == 0) return absl::OkStatus();
  if (to.kind().type != from.kind().type) {
    STOWAGE_RETURN_IF_ERROR(CheckIsOnGpuOf(*stream_, to));
    STOWAGE_RETURN_IF_ERROR(CheckIsOnGpuOf(*stream_, from));
  }
  const bool queued =
      to.kind().type == Type::kDevice ||
      (from.kind().type == Type::kDevice && to.kind().type == Type::kPinned);
  return Run({&to, &from}, queued, [&] { return Transfer(to, from, shape); });
}

absl::Status Copier::Fill(const Buffer& to, uint8_t value) {
  STOWAGE_RETURN_IF_ERROR(to.CheckWritable());
  if (to.size() == 0) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(CheckIsOnGpuOf(*stream_, to));
  const bool on_device = to.kind().type == Type::kDevice;
  return Run({&to}, on_device, [&] {
    if (!on_device) {
      STOWAGE_RETURN_IF_ERROR(Synchronize());
      return FillOnHost(to, value);
    }
    const Driver& driver = stream_->context().driver();
    return CudaStatus(driver,
                      driver.MemsetD8Async(to.region().address, value,
                                           to.size(), stream_->handle()),
                      "cuMemsetD8Async");
  });
}

absl::Status Copier::Wait() {
  if (!busy_) return absl::OkStatus();
  return Run({}, /*queued=*/false, [&] { return Synchronize(); });
}

absl::Status Copier::Run(Ends ends, bool queued,
                         absl::FunctionRef<absl::Status()> work) {
  const ScopedContext current(stream_->context());
  STOWAGE_RETURN_IF_ERROR(current.status());
  STOWAGE_ASSIGN_OR_RETURN(const bool capturing, stream_->IsBlocked());
  if (capturing) {
    return MakeError(ErrorKind::kCapturing,
                     "the copier's stream is being captured");
  }
  const RelaxedCaptureMode relaxed(stream_->context().driver());
  STOWAGE_RETURN_IF_ERROR(relaxed.status());
  while (!kept_.empty() && kept_.front().first->Passed()) kept_.pop_front();

  for (const Buffer* end : ends) {
    STOWAGE_RETURN_IF_ERROR(CheckAwake(*end));
    Lease* lease = end->traits().lease;
    if (HasStream(*end) && !IsOnThisStream(*lease)) {
      if (end->kind().device != stream_->context().device()) {
        CudaDevice::AddUser(lease->pool(), stream_->context());
      }
      STOWAGE_RETURN_IF_ERROR(
          OrderBehind({lease->owner(), nullptr}, *stream_, nullptr));
    }
  }
  absl::Status status = work();
  if (status.ok() && queued) status = Keep(ends);
  // Some of the work may be queued, with nothing to keep its ends.
  if (!status.ok()) Synchronize().IgnoreError();
  return status;
}

absl::Status Copier::Transfer(const Buffer& to, const Buffer& from,
                              const Rows& rows) {
  const bool up = to.kind().type == Type::kDevice;
  if (!up && from.kind().type != Type::kDevice) {
    STOWAGE_RETURN_IF_ERROR(Synchronize());
    return CopyOnHost(to, from, rows);
  }
  const Type other = (up ? from : to).kind().type;
  // The stream's work may write such a source, and the driver reads it late.
  const bool is_pinned_unawares =
      up && other == Type::kSystem &&
      !IsPageable(stream_->context().driver(), from.region());
  if (other == Type::kDisk ||
      (other == Type::kSystem && rows.width * rows.height >= kSmallestStaged)) {
    if (is_pinned_unawares) STOWAGE_RETURN_IF_ERROR(Synchronize());
    return staging_->Copy(to, from, rows);
  }
  STOWAGE_RETURN_IF_ERROR(
      QueueCopy(*stream_, to.region(), from.region(), rows));
  const bool must_wait = up ? is_pinned_unawares : other == Type::kSystem;
  return must_wait ? Synchronize() : absl::OkStatus();
}

bool Copier::IsOnThisStream(Lease& lease) const {
  const BiasedLock::Guard guard(lease.owner()->lock());
  const auto* home =
      static_cast<const CudaStream*>(lease.owner()->clock().stream().get());
  return home != nullptr && &home->context() == &stream_->context() &&
         (IsLegacyStream(home->handle()) ? nullptr : home->handle()) ==
             stream_->handle();
}

absl::Status Copier::Keep(Ends ends) {
  busy_ = true;
  FencePtr fence;
  for (const Buffer* end : ends) {
    Lease* lease = end->As<UniqueBuffer>() ? end->traits().lease : nullptr;
    const bool is_safe = !end->kind().gpu_reachable() ||
                         end->As<std::nullptr_t>() ||
                         (lease != nullptr && IsOnThisStream(*lease));
    if (is_safe) continue;
    if (fence == nullptr) {
      STOWAGE_RETURN_IF_ERROR(clock_.Tick());
      fence = clock_.last_fence();
    }
    if (lease != nullptr) {
      lease->AddFence(fence);
    } else {
      kept_.emplace_back(fence, *end);
    }
  }
  return absl::OkStatus();
}

absl::Status Copier::Synchronize() {
  const Driver& driver = stream_->context().driver();
  busy_ = true;
  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.StreamSynchronize(stream_->handle()),
                 "cuStreamSynchronize"));
  busy_ = false;
  kept_.clear();
  return absl::OkStatus();
}

}  // namespace stowage
