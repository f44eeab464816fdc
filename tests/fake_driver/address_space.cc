#include "stowage/tests/fake_driver/address_space.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/tests/fake_driver/contents.h"
#include "stowage/tests/fake_driver/scheduler.h"
#include "stowage/tests/fake_driver/violations.h"

namespace stowage::fake {
namespace {

// Like real device addresses these fit in 47 bits. They stay below where Linux
// puts the mappings that serve as pinned memory.
constexpr uint64_t kTiB = uint64_t{1} << 40;
constexpr CUdeviceptr kFirstPlaced = 1 * kTiB;
constexpr CUdeviceptr kFirstReserved = 8 * kTiB;
constexpr CUdeviceptr kEndOfAddresses = 104 * kTiB;

// All that the driver promises.
constexpr uint64_t kPlacedAlignment = 256;

// The last entry that starts at or before `address`, or the end.
template <typename Map>
auto AtOrBefore(Map& map, CUdeviceptr address) {
  const auto after = map.upper_bound(address);
  return after == map.begin() ? map.end() : std::prev(after);
}

// Why work may not touch `region`, or null if it may.
const char* Objection(const Region& region, const Attempt& attempt,
                      DeviceMask devices) {
  if (region.made_at > attempt.queued_at) {
    return "was unmapped or freed, and used anew, while the work was in flight";
  }
  if (!region.usable) return "is not allocated at that point in stream order";
  if (!region.IsOpenTo(devices)) {
    return "the device has no access to";
  }
  return nullptr;
}

}  // namespace

Allocation::Allocation(Card* card, uint64_t size) : card(card), size(size) {
  if (card != nullptr) card->used += size;
}

Allocation::~Allocation() {
  if (card != nullptr) card->used -= size;
}

bool Region::IsOpenTo(DeviceMask devices) const {
  return ((pool ? pool->access : access) & devices) != 0;
}

bool MemoryPool::Take(uint64_t size) {
  if (size > card.total) return false;
  const uint64_t needed = RoundUp(used + size, kGranularity);
  if (needed > reserved) {
    if (needed > max_size || needed - reserved > card.available()) return false;
    card.used += needed - std::exchange(reserved, needed);
  }
  used += size;
  used_high = std::max(used_high, used);
  reserved_high = std::max(reserved_high, reserved);
  return true;
}

void MemoryPool::TrimTo(uint64_t keep) {
  const uint64_t kept = RoundUp(
      std::min(reserved, std::max(keep, used + being_freed)), kGranularity);
  card.used -= std::exchange(reserved, kept) - kept;
}

CUdeviceptr AddressSpace::Reserve(uint64_t size, uint64_t alignment) {
  if (size > kEndOfAddresses) return 0;
  CUdeviceptr address = RoundUp(kFirstReserved + kGranularity, alignment);
  for (const auto& [start, length] : reservations_) {
    if (address + size <= start) break;
    address =
        std::max<CUdeviceptr>(address, RoundUp(start + length, alignment));
  }
  if (address + size > kEndOfAddresses) return 0;
  reservations_.emplace(address, size);
  return address;
}

bool AddressSpace::Unreserve(CUdeviceptr address, uint64_t size) {
  const auto found = reservations_.find(address);
  if (found == reservations_.end() || found->second != size ||
      !IsVacant(address, size)) {
    return false;
  }
  reservations_.erase(found);
  return true;
}

bool AddressSpace::IsReserved(CUdeviceptr address, uint64_t size) const {
  const auto found = AtOrBefore(reservations_, address);
  return found != reservations_.end() &&
         address + size <= found->first + found->second;
}

bool AddressSpace::IsVacant(CUdeviceptr address, uint64_t size) const {
  const auto found = AtOrBefore(regions_, address + size - 1);
  return found == regions_.end() ||
         found->first + found->second.size <= address;
}

CUdeviceptr AddressSpace::Place(Region region) {
  // The gap makes an overrun a violation.
  const uint64_t span = RoundUp(region.size + 1, kPlacedAlignment);
  CUdeviceptr address = 0;
  do {
    if (kFirstPlaced + next_placement_ + span > kFirstReserved) {
      next_placement_ = 0;
    }
    address = kFirstPlaced + next_placement_;
    next_placement_ += span;
  } while (!IsVacant(address, span));
  regions_.emplace(address, std::move(region));
  return address;
}

bool AddressSpace::IsWholeMappings(CUdeviceptr address, uint64_t size) const {
  CUdeviceptr at = address;
  for (auto region = regions_.find(address);
       at < address + size && region != regions_.end() && region->first == at &&
       region->second.kind == Region::Kind::kMapping;
       ++region) {
    at += region->second.size;
  }
  return size > 0 && at == address + size;
}

Region* AddressSpace::Find(CUdeviceptr address) {
  const auto found = regions_.find(address);
  return found == regions_.end() ? nullptr : &found->second;
}

bool AddressSpace::IsPinned(const void* pointer, uint64_t size) const {
  const auto found = AtOrBefore(regions_, AddressOf(pointer));
  return found != regions_.end() &&
         found->second.kind == Region::Kind::kPinned &&
         AddressOf(pointer) - found->first + size <= found->second.size;
}

bool AddressSpace::IsClosedTo(int device, CUdeviceptr address) const {
  const auto found = AtOrBefore(regions_, address);
  return found != regions_.end() &&
         address - found->first < found->second.size &&
         found->second.kind != Region::Kind::kPlain &&
         !found->second.IsOpenTo(MaskOf(device));
}

void AddressSpace::Write(const Attempt& attempt, DeviceMask devices,
                         CUdeviceptr address, uint64_t size,
                         const Bytes& bytes) {
  ForEachPiece(
      attempt, devices, address, size,
      [&](Region& region, uint64_t offset, uint64_t done, uint64_t length) {
        if (region.allocation) {
          region.allocation->contents.Write(offset, length, bytes.Skip(done));
        } else {
          bytes.Skip(done).CopyTo(HostPointer(address + done), length);
        }
      });
}

void AddressSpace::Read(const Attempt& attempt, DeviceMask devices,
                        CUdeviceptr address, uint64_t size, RunVisitor visit) {
  ForEachPiece(
      attempt, devices, address, size,
      [&](Region& region, uint64_t offset, uint64_t done, uint64_t length) {
        if (region.allocation) {
          region.allocation->contents.Read(
              offset, length, [&](uint64_t at, uint64_t n, const Bytes& bytes) {
                visit(done + at, n, bytes);
              });
        } else {
          visit(done, length,
                Bytes::CopyOf(HostPointer(address + done), length));
        }
      });
}

void AddressSpace::Copy(const Attempt& attempt, DeviceMask devices,
                        CUdeviceptr to, CUdeviceptr from, uint64_t size) {
  std::vector<std::pair<uint64_t, Bytes>> runs;
  Read(attempt, devices, from, size,
       [&](uint64_t, uint64_t length, const Bytes& bytes) {
         runs.emplace_back(length, bytes);
       });
  for (const auto& [length, bytes] : runs) {
    Write(attempt, devices, to, length, bytes);
    to += length;
  }
}

void AddressSpace::ForEachPiece(const Attempt& attempt, DeviceMask devices,
                                CUdeviceptr address, uint64_t size,
                                PieceVisitor visit) {
  auto found = AtOrBefore(regions_, address);
  for (uint64_t done = 0; done < size; ++found) {
    const CUdeviceptr at = address + done;
    const char* objection =
        found == regions_.end() || at - found->first >= found->second.size
            ? "was never mapped, or was unmapped or freed under work in flight"
            : Objection(found->second, attempt, devices);
    if (objection != nullptr) {
      RecordViolation(absl::StrCat("work on device ", attempt.device,
                                   " touched 0x", absl::Hex(at), ", which ",
                                   objection));
      return;
    }
    const uint64_t offset = at - found->first;
    const uint64_t length = std::min(size - done, found->second.size - offset);
    visit(found->second, offset, done, length);
    done += length;
  }
}

}  // namespace stowage::fake
