// Virtual memory management, plain device memory and pinned memory.

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

using Flags = unsigned long long;  // NOLINT(google-runtime-int)

bool IsWholeGranules(uint64_t size) {
  return size > 0 && size % kGranularity == 0;
}

CUresult CheckProperties(const CUmemAllocationProp& properties) {
  if (properties.type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return IsDevice(properties.location.id) ? CUDA_SUCCESS
                                          : CUDA_ERROR_INVALID_DEVICE;
}

CUresult BadRange(const char* call, CUdeviceptr address, const char* reason) {
  return Misuse(CUDA_ERROR_INVALID_VALUE,
                absl::StrCat(call, " at 0x", absl::Hex(address), ": ", reason));
}

// The common part of cuMemFree, cuMemFreeHost and cuMemHostUnregister.
CUresult WaitAndRemove(CUdeviceptr address, Region::Kind kind, uint64_t& size) {
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  // With a current context, no other device's work is sure to be waited for.
  CUcontext context = nullptr;
  calls::CtxGetCurrent(&context);
  STOWAGE_FAKE_TRY(
      HostWait(state().scheduler.UnfinishedWork(DeviceOf(context))));
  const Region* region = state().memory.Find(address);
  if (region == nullptr || region->kind != kind) {
    return BadRange("a free", address, "no such allocation");
  }
  size = region->size;
  state().memory.regions().erase(address);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult calls::MemGetInfo(size_t* available, size_t* total) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  *available = state().cards[device].available();
  *total = state().cards[device].total;
  return CUDA_SUCCESS;
}

CUresult calls::MemGetAllocationGranularity(
    size_t* granularity, const CUmemAllocationProp* properties,
    CUmemAllocationGranularity_flags /*option*/) {
  *granularity = kGranularity;
  return CheckProperties(*properties);
}

CUresult calls::MemAddressReserve(CUdeviceptr* address, size_t size,
                                  size_t alignment, CUdeviceptr /*hint*/,
                                  Flags flags) {
  if (!IsWholeGranules(size) || std::popcount(alignment) > 1 || flags != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *address = state().memory.Reserve(size, std::max(alignment, kGranularity));
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult calls::MemAddressFree(CUdeviceptr address, size_t size) {
  if (state().memory.Unreserve(address, size)) return CUDA_SUCCESS;
  return BadRange("cuMemAddressFree", address,
                  "not a whole reservation, or still mapped");
}

CUresult calls::MemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                          const CUmemAllocationProp* properties, Flags flags) {
  STOWAGE_FAKE_TRY(CheckProperties(*properties));
  if (!IsWholeGranules(size) || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  Card& card = state().cards[properties->location.id];
  if (size > card.available()) return CUDA_ERROR_OUT_OF_MEMORY;
  const auto allocation = std::make_shared<Allocation>(&card, size);
  allocation->properties = *properties;
  *handle = state().allocations.Add(allocation);
  return CUDA_SUCCESS;
}

CUresult calls::MemRelease(CUmemGenericAllocationHandle handle) {
  return state().allocations.Remove(handle) ? CUDA_SUCCESS
                                            : CUDA_ERROR_INVALID_VALUE;
}

CUresult calls::MemMap(CUdeviceptr address, size_t size, size_t offset,
                       CUmemGenericAllocationHandle handle, Flags flags) {
  const std::shared_ptr<Allocation> allocation =
      state().allocations.Find(handle);
  if (allocation == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (offset != 0 || size != allocation->size) return CUDA_ERROR_NOT_SUPPORTED;
  AddressSpace& memory = state().memory;
  if (address % kGranularity != 0 || !memory.IsReserved(address, size) ||
      !memory.IsVacant(address, size)) {
    return BadRange("cuMemMap", address,
                    "misaligned, outside a reservation or already mapped");
  }
  memory.regions()[address] = {.size = size,
                               .allocation = allocation,
                               .made_at = state().scheduler.Now()};
  return CUDA_SUCCESS;
}

CUresult calls::MemUnmap(CUdeviceptr address, size_t size) {
  if (!state().memory.IsWholeMappings(address, size)) {
    return BadRange("cuMemUnmap", address, "not a run of whole mappings");
  }
  auto& regions = state().memory.regions();
  regions.erase(regions.find(address), regions.lower_bound(address + size));
  return CUDA_SUCCESS;
}

CUresult calls::MemSetAccess(CUdeviceptr address, size_t size,
                             const CUmemAccessDesc* changes, size_t count) {
  if (!state().memory.IsWholeMappings(address, size)) {
    return BadRange("cuMemSetAccess", address, "not a run of whole mappings");
  }
  for (CUdeviceptr at = address; at < address + size;) {
    Region& region = *state().memory.Find(at);
    STOWAGE_FAKE_TRY(ChangeAccess({changes, count}, region.access));
    at += region.size;
  }
  return CUDA_SUCCESS;
}

CUresult calls::MemAlloc(CUdeviceptr* address, size_t size) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  Card& card = state().cards[device];
  if (size > card.available()) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = state().memory.Place(
      {.kind = Region::Kind::kPlain,
       .size = size,
       .allocation = std::make_shared<Allocation>(&card, size),
       .access = MaskOf(device),
       .made_at = state().scheduler.Now()});
  return CUDA_SUCCESS;
}

CUresult calls::MemFree(CUdeviceptr address) {
  uint64_t size = 0;
  return address == 0 ? CUDA_SUCCESS
                      : WaitAndRemove(address, Region::Kind::kPlain, size);
}

CUresult calls::MemHostAlloc(void** pointer, size_t size,
                             unsigned int /*flags*/) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  *pointer = nullptr;
  if (size == 0) return CUDA_SUCCESS;
  void* const pinned = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pinned == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  state().memory.regions()[AddressOf(pinned)] = {
      .kind = Region::Kind::kPinned,
      .size = size,
      .access = kAllDevices,
      .made_at = state().scheduler.Now()};
  *pointer = pinned;
  return CUDA_SUCCESS;
}

CUresult calls::MemFreeHost(void* pointer) {
  if (pointer == nullptr) return CUDA_SUCCESS;
  uint64_t size = 0;
  STOWAGE_FAKE_TRY(
      WaitAndRemove(AddressOf(pointer), Region::Kind::kPinned, size));
  munmap(pointer, size);
  return CUDA_SUCCESS;
}

CUresult calls::MemHostRegister(void* pointer, size_t size,
                                unsigned int /*flags*/) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  STOWAGE_FAKE_TRY(CheckUnsafeCall());
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (!state().memory.IsVacant(AddressOf(pointer), size)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  state().memory.regions()[AddressOf(pointer)] = {
      .kind = Region::Kind::kPinned,
      .size = size,
      .access = kAllDevices,
      .made_at = state().scheduler.Now()};
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's own signature.
CUresult calls::PointerGetAttributes(unsigned int count,
                                     CUpointer_attribute* attributes,
                                     void** values, CUdeviceptr address) {
  if (count != 1 || attributes[0] != CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    return Misuse(CUDA_ERROR_NOT_SUPPORTED,
                  "the fake knows only a pointer's memory type");
  }
  unsigned int type = 0;
  if (!state().memory.IsVacant(address, 1)) {
    type = state().memory.IsPinned(HostPointer(address)) ? CU_MEMORYTYPE_HOST
                                                         : CU_MEMORYTYPE_DEVICE;
  }
  *static_cast<unsigned int*>(values[0]) = type;
  return CUDA_SUCCESS;
}

CUresult calls::MemHostUnregister(void* pointer) {
  uint64_t size = 0;
  return WaitAndRemove(AddressOf(pointer), Region::Kind::kPinned, size);
}

}  // namespace stowage::fake
