#include "stowage/cuda_backend/device_pages.h"

#include <algorithm>
#include <utility>

#include "stowage/cuda_backend/device_memory.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

CUmemAllocationProp PagesOn(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = FullAccessFor(device).location;
  return properties;
}

bool IsRdmaCapable(const Context& context) {
  int capable = 0;
  return context.driver().DeviceGetAttribute(
             &capable,
             CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
             context.device()) == CUDA_SUCCESS &&
         capable != 0;
}

}  // namespace

CUmemAccessDesc FullAccessFor(int device) {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, device},
          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

absl::StatusOr<bool> DevicePages::IsSupported(const Context& context) {
  const Driver& driver = context.driver();
  int supported = 0;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver,
      driver.DeviceGetAttribute(
          &supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
          context.device()),
      "cuDeviceGetAttribute"));
  if (supported == 0) return false;
  const CUmemAllocationProp properties = PagesOn(context.device());
  size_t granularity = 0;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver,
      driver.MemGetAllocationGranularity(&granularity, &properties,
                                         CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "cuMemGetAllocationGranularity"));
  return kGranule % granularity == 0;
}

DevicePages::DevicePages(const Context& context, uint64_t capacity,
                         std::shared_ptr<UserContexts> users)
    : context_(context),
      users_(std::move(users)),
      driver_(context.driver()),
      capacity_(capacity),
      rdma_capable_(IsRdmaCapable(context)),
      access_{FullAccessFor(context.device())} {}

void DevicePages::AddPeer(int device) {
  if (std::none_of(access_.begin(), access_.end(), [&](const auto& access) {
        return access.location.id == device;
      })) {
    access_.push_back(FullAccessFor(device));
  }
}

absl::Status DevicePages::Check(CUresult result, const char* call) {
  ++calls_;
  return CudaStatus(driver_, result, call);
}

absl::StatusOr<uint64_t> DevicePages::Available() {
  const ScopedContext current(context_);
  STOWAGE_RETURN_IF_ERROR(current.status());
  size_t available = 0;
  size_t total = 0;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      driver_, driver_.MemGetInfo(&available, &total), "cuMemGetInfo"));
  return available;
}

absl::StatusOr<Range> DevicePages::ReserveAddresses(uint64_t size) {
  CUdeviceptr address = 0;
  STOWAGE_RETURN_IF_ERROR(
      Check(driver_.MemAddressReserve(&address, size, kGranule, 0, 0),
            "cuMemAddressReserve"));
  return Range{address, address + size};
}

absl::Status DevicePages::FreeAddresses(Range range) {
  return Check(driver_.MemAddressFree(range.begin, range.size()),
               "cuMemAddressFree");
}

absl::StatusOr<Page> DevicePages::Create(uint64_t /*offset*/, uint64_t size) {
  return CreateApart(size, false);
}

absl::StatusOr<Page> DevicePages::CreateApart(uint64_t size, bool exportable) {
  CUmemAllocationProp properties = PagesOn(context_.device());
  if (exportable) {
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  // Any buffer may come to be registered with a network card.
  properties.allocFlags.gpuDirectRDMACapable = rdma_capable_ ? 1 : 0;
  CUmemGenericAllocationHandle handle = 0;
  STOWAGE_RETURN_IF_ERROR(
      Check(driver_.MemCreate(&handle, size, &properties, 0), "cuMemCreate"));
  return Page{handle, size};
}

absl::Status DevicePages::Zero(Range range) {
  return ZeroNow(context_, range.begin, range.size());
}

absl::Status DevicePages::Release(Page page) {
  return Check(driver_.MemRelease(page.handle), "cuMemRelease");
}

absl::Status DevicePages::Map(uint64_t address, Page page) {
  return Check(driver_.MemMap(address, page.size, 0, page.handle, 0),
               "cuMemMap");
}

absl::Status DevicePages::Allow(Range range) {
  return Check(driver_.MemSetAccess(range.begin, range.size(), access_.data(),
                                    access_.size()),
               "cuMemSetAccess");
}

absl::Status DevicePages::Unmap(Range range) {
  return Check(driver_.MemUnmap(range.begin, range.size()), "cuMemUnmap");
}

absl::Status DevicePages::Drain() { return users_->DrainAll(); }

}  // namespace stowage
