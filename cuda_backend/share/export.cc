#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/cuda_backend/share/signal_line.h"
#include "stowage/cuda_backend/share/ticket_format.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

absl::Status NotWholeError(uint64_t size) {
  return MakeError(
      ErrorKind::kInvalidArgument,
      absl::StrCat("the ", size,
                   " bytes to export are not a whole buffer, which is the "
                   "least that another process can map"));
}

// The driver opens it to close on exec.
absl::StatusOr<Descriptor> ExportPage(const Context& context,
                                      CUmemGenericAllocationHandle handle) {
  int descriptor = -1;
  STOWAGE_RETURN_IF_ERROR(
      CallDriver(context, "cuMemExportToShareableHandle", [&] {
        return context.driver().MemExportToShareableHandle(
            &descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
      }));
  return Descriptor(descriptor);
}

absl::StatusOr<CudaDevice::ShareablePage> PageOf(CudaDevice& device,
                                                 CUdeviceptr pointer,
                                                 uint64_t size) {
  if (size == 0) {
    return MakeError(ErrorKind::kInvalidArgument,
                     "an empty buffer has no memory to export");
  }
  return device.ShareablePageAt(pointer);
}

// Of a live buffer of `size` bytes.
absl::StatusOr<Export> Offer(CudaDevice& device,
                             const CudaDevice::ShareablePage& page,
                             uint64_t size, CUstream stream) {
  const Context& context = device.context();
  STOWAGE_ASSIGN_OR_RETURN(const DeviceUuid uuid, UuidOf(context.device()));

  ShareTicket ticket{
      TicketHeader{.device = uuid, .size = size, .page_size = page.size}
          .ToBytes()};
  auto& descriptors = ticket.descriptors;
  descriptors.resize(kTicketDescriptors);
  STOWAGE_ASSIGN_OR_RETURN(
      std::shared_ptr<SignalLine> line,
      SignalLine::Open(descriptors[kTicketBoard], descriptors[kTicketBell]));
  STOWAGE_ASSIGN_OR_RETURN(descriptors[kTicketMemory],
                           ExportPage(context, page.handle));
  ShareLink link(context, std::move(line));
  // The import takes this one.
  STOWAGE_RETURN_IF_ERROR(link.Signal(stream));
  return Export{std::move(ticket), std::move(link)};
}

}  // namespace

absl::StatusOr<Export> ExportBuffer(CudaStorage& storage,
                                    const StorageHandle& handle) {
  // This also puts the stream behind the buffer's other users.
  STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource, storage.Get(handle));
  if (handle.offset > 0 || storage.Get({handle.id, handle.size, 1}).ok()) {
    return NotWholeError(handle.size);
  }
  STOWAGE_ASSIGN_OR_RETURN(
      const auto page, PageOf(storage.device(), resource.pointer, handle.size));
  return Offer(storage.device(), page, handle.size, storage.stream());
}

absl::StatusOr<Export> ExportPointer(CudaDevice& device, CUdeviceptr pointer,
                                     uint64_t size, CUstream stream) {
  STOWAGE_ASSIGN_OR_RETURN(const auto page, PageOf(device, pointer, size));
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t whole, device.SizeOf(pointer));
  if (size != whole) return NotWholeError(size);
  return Offer(device, page, size, stream);
}

}  // namespace stowage
