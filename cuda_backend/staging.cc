#include "stowage/cuda_backend/staging.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/lanes.h"
#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {
namespace {

using Type = StorageKind::Type;

constexpr uint64_t kSlotSize = 2 * kMiB;

// Only the driver's peer copy reaches pooled memory on a device that has not
// granted access.
bool NeedsPeerCopy(const CudaStream& stream, const Region& to,
                   const Region& from) {
  const StorageKind here = StorageKind::Device(stream.context().device());
  return to.kind.type == from.kind.type &&
         (to.kind != here || from.kind != here);
}

absl::Status QueueRow(const CudaStream& stream, const Region& to,
                      const Region& from, uint64_t size) {
  const Driver& driver = stream.context().driver();
  if (from.kind.cpu_reachable()) {
    return CudaStatus(driver,
                      driver.MemcpyHtoDAsync(to.address, from.as<void>(), size,
                                             stream.handle()),
                      "cuMemcpyHtoDAsync");
  }
  if (to.kind.cpu_reachable()) {
    return CudaStatus(driver,
                      driver.MemcpyDtoHAsync(to.as<void>(), from.address, size,
                                             stream.handle()),
                      "cuMemcpyDtoHAsync");
  }
  if (NeedsPeerCopy(stream, to, from)) {
    STOWAGE_ASSIGN_OR_RETURN(const Context* target,
                             Context::Get(to.kind.device));
    STOWAGE_ASSIGN_OR_RETURN(const Context* source,
                             Context::Get(from.kind.device));
    return CudaStatus(
        driver,
        driver.MemcpyPeerAsync(to.address, target->handle(), from.address,
                               source->handle(), size, stream.handle()),
        "cuMemcpyPeerAsync");
  }
  return CudaStatus(
      driver,
      driver.MemcpyDtoDAsync(to.address, from.address, size, stream.handle()),
      "cuMemcpyDtoDAsync");
}

CUmemorytype MemoryTypeOf(const Region& region) {
  return region.kind.cpu_reachable() ? CU_MEMORYTYPE_HOST
                                     : CU_MEMORYTYPE_DEVICE;
}

// What one slot takes at a time. The ends begin at its first byte.
struct Piece {
  Buffer host;
  Region device;
  uint64_t width;
  uint64_t height;
};

// Lies in the slot as the host's end does in a disk block, for direct I/O.
Buffer PlaceFor(const Piece& piece, const Buffer& slot) {
  const uint64_t skew =
      piece.height == 1 && piece.host.kind().type == Type::kDisk
          ? piece.host.region().address % kDirectAlignment
          : 0;
  const uint64_t size = piece.width * piece.height;
  return *slot.Slice(std::min(skew, kSlotSize - size), size);
}

Buffer NewPageableSlot() {
  std::vector<char> bytes(kSlotSize);
  const Region region{reinterpret_cast<uint64_t>(bytes.data()), bytes.size()};
  return Buffer::Own(region, std::move(bytes));
}

}  // namespace

absl::Status QueueCopy(const CudaStream& stream, const Region& to,
                       const Region& from, const Rows& rows) {
  constexpr uint64_t kMaxPitch = std::numeric_limits<int32_t>::max();
  const auto row_by_row = [&]() -> absl::Status {
    for (uint64_t row = 0; row < rows.height; ++row) {
      STOWAGE_RETURN_IF_ERROR(
          QueueRow(stream, *to.Slice(row * rows.to_pitch, rows.width),
                   *from.Slice(row * rows.from_pitch, rows.width), rows.width));
    }
    return absl::OkStatus();
  };
  if (rows.height == 1 || NeedsPeerCopy(stream, to, from) ||
      std::max(rows.to_pitch, rows.from_pitch) > kMaxPitch) {
    return row_by_row();
  }
  const CUDA_MEMCPY2D copy{.srcMemoryType = MemoryTypeOf(from),
                           .srcHost = from.as<void>(),
                           .srcDevice = from.address,
                           .srcPitch = rows.from_pitch,
                           .dstMemoryType = MemoryTypeOf(to),
                           .dstHost = to.as<void>(),
                           .dstDevice = to.address,
                           .dstPitch = rows.to_pitch,
                           .WidthInBytes = rows.width,
                           .Height = rows.height};
  const Driver& driver = stream.context().driver();
  const CUresult result = driver.Memcpy2DAsync(&copy, stream.handle());
  // CUDA may refuse a pitch that did not come from cuMemAllocPitch.
  if (result == CUDA_ERROR_INVALID_VALUE) return row_by_row();
  return CudaStatus(driver, result, "cuMemcpy2DAsync");
}

// Deals a copy out to the lanes: several narrow rows at a time, or a part of a
// wide one. Thread-safe.
class Staging::Pieces {
 public:
  Pieces(const Buffer& host, uint64_t host_pitch, const Region& device,
         uint64_t device_pitch, const Rows& rows)
      : host_(host),
        host_pitch_(host_pitch),
        device_(device),
        device_pitch_(device_pitch),
        rows_(rows) {}

  uint64_t host_pitch() const { return host_pitch_; }
  uint64_t device_pitch() const { return device_pitch_; }

  std::optional<Piece> Next() {
    const std::lock_guard lock(mutex_);
    if (row_ == rows_.height) return std::nullopt;
    const uint64_t host_start = row_ * host_pitch_ + column_;
    const uint64_t device_start = row_ * device_pitch_ + column_;
    Piece piece{*host_.Slice(host_start, host_.size() - host_start),
                *device_.Slice(device_start, device_.size - device_start),
                rows_.width, 1};
    if (rows_.width <= kSlotSize) {
      piece.height = std::min(kSlotSize / rows_.width, rows_.height - row_);
    } else {
      // Cut at round host addresses, so that no two parts share a disk block.
      piece.width =
          std::min(rows_.width - column_,
                   kSlotSize - piece.host.region().address % kSlotSize);
    }
    column_ = (column_ + piece.width) % rows_.width;
    if (column_ == 0) row_ += piece.height;
    return piece;
  }

  // Ends the copy early, unless `status` is OK.
  void Report(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
    if (!status.ok()) row_ = rows_.height;
  }
  // Once the lanes have ended.
  const absl::Status& status() const { return status_; }

 private:
  const Buffer& host_;
  const uint64_t host_pitch_;
  const Region device_;
  const uint64_t device_pitch_;
  const Rows rows_;
  std::mutex mutex_;
  uint64_t row_ = 0;
  uint64_t column_ = 0;
  absl::Status status_;
};

absl::Status Staging::Copy(const Buffer& to, const Buffer& from,
                           const Rows& rows) {
  const bool up = to.kind().type == Type::kDevice;
  Pieces pieces =
      up ? Pieces(from, rows.from_pitch, to.region(), rows.to_pitch, rows)
         : Pieces(to, rows.to_pitch, from.region(), rows.from_pitch, rows);
  // Rows may share a block, which must not get direct and cached writes at
  // once.
  const size_t count = to.kind().type == Type::kDisk && rows.height > 1
                           ? 1
                           : LanesFor(rows.width * rows.height);
  STOWAGE_RETURN_IF_ERROR(OpenLanes(count));
  RunLanes(count, [&](size_t index) {
    const ScopedContext current(stream_.context());
    const RelaxedCaptureMode relaxed(stream_.context().driver());
    pieces.Report(current.status());
    pieces.Report(relaxed.status());
    Lane& lane = lanes_[index];
    pieces.Report(up ? Upload(lane, pieces) : Download(lane, pieces));
  });
  return pieces.status();
}

absl::Status Staging::OpenLanes(size_t count) {
  if (pinned_ == nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(
        pinned_, PinnedStorage::Create(stream_.context().device(),
                                       stream_.handle(), kDirectAlignment));
  }
  if (lanes_.size() < count) lanes_.resize(count);
  // A refusal has waited for the device, so one in a copy is enough.
  bool is_full = false;
  for (size_t lane = 0; lane < count; ++lane) {
    for (Slot& slot : lanes_[lane]) {
      if (!is_full && slot.memory.kind().type != Type::kPinned) {
        absl::StatusOr<UniqueBuffer> memory = pinned_->AllocBuffer(kSlotSize);
        const ErrorKind kind = KindOf(memory.status());
        is_full =
            kind == ErrorKind::kOutOfMemory || kind == ErrorKind::kNeverFits;
        if (!is_full) {
          STOWAGE_ASSIGN_OR_RETURN(slot.memory, std::move(memory));
        }
      }
      if (slot.memory.size() == 0) slot.memory = NewPageableSlot();
    }
  }
  return absl::OkStatus();
}

absl::Status Staging::Upload(Lane& lane, Pieces& pieces) {
  while (const std::optional<Piece> piece = pieces.Next()) {
    std::swap(lane[0], lane[1]);
    Slot& slot = lane[0];
    STOWAGE_RETURN_IF_ERROR(Await(slot));
    const Buffer place = PlaceFor(*piece, slot.memory);
    const uint64_t width = piece->width;
    STOWAGE_RETURN_IF_ERROR(
        CopyOnHost(place, piece->host,
                   Rows{width, piece->height, width, pieces.host_pitch()}));
    STOWAGE_RETURN_IF_ERROR(
        QueueCopy(stream_, piece->device, place.region(),
                  {width, piece->height, pieces.device_pitch(), width}));
    STOWAGE_ASSIGN_OR_RETURN(slot.in_use, stream_.BareRecord());
  }
  return absl::OkStatus();
}

// The GPU's writes to a slot are in stream order behind its earlier reads.
absl::Status Staging::Download(Lane& lane, Pieces& pieces) {
  std::optional<Piece> arriving;
  do {
    std::swap(lane[0], lane[1]);
    std::optional<Piece> next = pieces.Next();
    if (next) {
      STOWAGE_RETURN_IF_ERROR(QueueCopy(
          stream_, PlaceFor(*next, lane[0].memory).region(), next->device,
          {next->width, next->height, next->width, pieces.device_pitch()}));
      STOWAGE_ASSIGN_OR_RETURN(lane[0].in_use, stream_.BareRecord());
    }
    if (arriving) {
      STOWAGE_RETURN_IF_ERROR(Await(lane[1]));
      const uint64_t width = arriving->width;
      STOWAGE_RETURN_IF_ERROR(CopyOnHost(
          arriving->host, PlaceFor(*arriving, lane[1].memory),
          Rows{width, arriving->height, pieces.host_pitch(), width}));
    }
    arriving = std::move(next);
  } while (arriving);
  return absl::OkStatus();
}

absl::Status Staging::Await(Slot& slot) {
  if (slot.in_use == nullptr) return absl::OkStatus();
  const Driver& driver = stream_.context().driver();
  STOWAGE_RETURN_IF_ERROR(
      CudaStatus(driver, driver.EventSynchronize(slot.in_use->handle()),
                 "cuEventSynchronize"));
  slot.in_use = nullptr;
  return absl::OkStatus();
}

}  // namespace stowage
