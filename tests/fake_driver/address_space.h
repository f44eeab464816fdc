// What fake device addresses refer to.
//
// As on a GPU, the host cannot dereference a device address: they are only
// numbers, so reserving tebibytes and creating pages cost nothing. Each access
// by queued work is translated and checked here.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_ADDRESS_SPACE_H_
#define STOWAGE_TESTS_FAKE_DRIVER_ADDRESS_SPACE_H_

#include <cuda.h>

#include <cstdint>
#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "stowage/tests/fake_driver/contents.h"
#include "stowage/tests/fake_driver/scheduler.h"

namespace stowage::fake {

// A set of devices, one bit each.
using DeviceMask = uint32_t;
inline constexpr DeviceMask kAllDevices = ~DeviceMask{0};
constexpr DeviceMask MaskOf(int device) { return DeviceMask{1} << device; }

// A device's physical memory.
struct Card {
  uint64_t total = 0;
  uint64_t used = 0;

  uint64_t available() const { return total > used ? total - used : 0; }
};

// A piece of device memory, which takes up room on `card` (if any) until the
// last handle and mapping of it are gone.
struct Allocation {
  Allocation(Card* card, uint64_t size);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  Card* const card;
  const uint64_t size;
  Contents contents;
  CUmemAllocationProp properties = {};  // Of one from cuMemCreate.
};

struct MemoryPool;

// Addresses with memory behind them.
struct Region {
  enum class Kind : uint8_t { kMapping, kPlain, kPooled, kGraph, kPinned };

  Kind kind = Kind::kMapping;
  uint64_t size = 0;
  std::shared_ptr<Allocation> allocation;  // Null for pinned host memory.
  DeviceMask access = 0;
  // Work queued earlier than this was meant for whatever was here before.
  uint64_t made_at = 0;

  // Stream-ordered memory is usable only between its allocation and its free.
  bool usable = true;
  bool free_queued = false;
  std::shared_ptr<MemoryPool> pool;  // Its access overrides `access`.

  bool IsOpenTo(DeviceMask devices) const;
};

// A stream-ordered pool. It holds whole pages of its card and reuses a freed
// byte at once, as the real one may by making streams wait.
struct MemoryPool {
  explicit MemoryPool(Card& card) : card(card) {}
  ~MemoryPool() { card.used -= reserved; }
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  // Counts `size` more bytes as used, growing if need be and possible.
  bool Take(uint64_t size);
  // Gives idle pages back to the card, down to `keep` bytes.
  void TrimTo(uint64_t keep);

  Card& card;
  DeviceMask access = 0;
  uint64_t max_size = UINT64_MAX;
  uint64_t release_threshold = 0;
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t used = 0;
  uint64_t used_high = 0;
  uint64_t being_freed = 0;  // Not in `used`, but the free has yet to run.
};

inline constexpr uint64_t kGranularity = uint64_t{2} << 20;

constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

class AddressSpace {
 public:
  // Returns 0 when the addresses have run out.
  CUdeviceptr Reserve(uint64_t size, uint64_t alignment);
  // Fails unless this is exactly a reservation with nothing mapped in it.
  bool Unreserve(CUdeviceptr address, uint64_t size);
  bool IsReserved(CUdeviceptr address, uint64_t size) const;
  bool IsVacant(CUdeviceptr address, uint64_t size) const;

  // Adds `region` outside all reservations, at an address not lately used.
  CUdeviceptr Place(Region region);

  // Whether the range is made of whole mappings, with no gap.
  bool IsWholeMappings(CUdeviceptr address, uint64_t size) const;

  // The region that starts at `address`, if there is one.
  Region* Find(CUdeviceptr address);
  // Whether `size` bytes from `pointer` lie in one pinned region.
  bool IsPinned(const void* pointer, uint64_t size = 1) const;
  // Whether `address` is mapped or pooled memory that `device` has no access
  // to.
  bool IsClosedTo(int device, CUdeviceptr address) const;

  std::map<CUdeviceptr, Region>& regions() { return regions_; }

  // Accesses by queued work that runs on one of `devices`. A bad one stops
  // short and is recorded as a violation.
  void Write(const Attempt& attempt, DeviceMask devices, CUdeviceptr address,
             uint64_t size, const Bytes& bytes);
  void Read(const Attempt& attempt, DeviceMask devices, CUdeviceptr address,
            uint64_t size, RunVisitor visit);
  void Copy(const Attempt& attempt, DeviceMask devices, CUdeviceptr to,
            CUdeviceptr from, uint64_t size);

 private:
  // Gets the region, the offset in it, the bytes done and the bytes to do.
  using PieceVisitor =
      absl::FunctionRef<void(Region&, uint64_t, uint64_t, uint64_t)>;

  void ForEachPiece(const Attempt& attempt, DeviceMask devices,
                    CUdeviceptr address, uint64_t size, PieceVisitor visit);

  std::map<CUdeviceptr, uint64_t> reservations_;  // Start to size.
  std::map<CUdeviceptr, Region> regions_;
  uint64_t next_placement_ = 0;
};

// Pinned memory has the same address on the host and on every device.
inline CUdeviceptr AddressOf(const void* pinned) {
  return reinterpret_cast<CUdeviceptr>(pinned);
}
inline void* HostPointer(CUdeviceptr pinned) {
  return reinterpret_cast<void*>(pinned);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_ADDRESS_SPACE_H_
