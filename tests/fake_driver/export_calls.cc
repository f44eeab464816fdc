// Memory that other processes can have. Its descriptor is that of a file in
// memory, which holds the bytes and then a label.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

using Flags = unsigned long long;  // NOLINT(google-runtime-int)

constexpr uint64_t kMagic = 0x66616b6520677075;

struct Label {
  uint64_t magic = kMagic;
  CUmemAllocationProp properties = {};
};

CUresult MoveToFile(Allocation& allocation) {
  const int file = memfd_create("fake device memory", MFD_CLOEXEC);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  const Label label{.properties = allocation.properties};
  if (pwrite(file, &label, sizeof(label),
             static_cast<off_t>(allocation.size)) != sizeof(label)) {
    close(file);
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
  allocation.contents.MoveToFile(file, allocation.size);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult calls::MemExportToShareableHandle(void* descriptor,
                                           CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type,
                                           Flags flags) {
  const std::shared_ptr<Allocation> allocation =
      state().allocations.Find(handle);
  if (allocation == nullptr || flags != 0 ||
      type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
      (allocation->properties.requestedHandleTypes & type) == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (allocation->contents.file() < 0)
    STOWAGE_FAKE_TRY(MoveToFile(*allocation));
  const int copy = fcntl(allocation->contents.file(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  *static_cast<int*>(descriptor) = copy;
  return CUDA_SUCCESS;
}

CUresult calls::MemImportFromShareableHandle(
    CUmemGenericAllocationHandle* handle, void* descriptor,
    CUmemAllocationHandleType type) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    return CUDA_ERROR_INVALID_VALUE;
  const auto file = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
  struct stat facts = {};
  Label label;
  if (fstat(file, &facts) != 0) return CUDA_ERROR_UNKNOWN;
  const off_t size = facts.st_size - static_cast<off_t>(sizeof(label));
  if (pread(file, &label, sizeof(label), size) != sizeof(label) ||
      label.magic != kMagic) {
    return CUDA_ERROR_UNKNOWN;
  }
  const int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  // It takes up room on the exporter's card only.
  const auto allocation = std::make_shared<Allocation>(nullptr, size);
  // The driver reports no more than this of imported memory.
  allocation->properties = {.type = label.properties.type,
                            .location = label.properties.location};
  allocation->contents.UseFile(copy);
  *handle = state().allocations.Add(allocation);
  return CUDA_SUCCESS;
}

CUresult calls::MemGetAllocationPropertiesFromHandle(
    CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  const std::shared_ptr<Allocation> allocation =
      state().allocations.Find(handle);
  if (allocation == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *properties = allocation->properties;
  return CUDA_SUCCESS;
}

}  // namespace stowage::fake
