#include <bit>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/device_pages.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/cuda_backend/share/signal_line.h"
#include "stowage/cuda_backend/share/ticket_format.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

// Blames the ticket for `fault` if the driver failed with one of `results`.
absl::Status Blame(const absl::Status& status,
                   std::initializer_list<int> results,
                   const std::string& fault) {
  const auto code = NativeCodeOf(status);
  if (!code || !absl::c_linear_search(results, code->value)) return status;
  return BadTicketError(absl::StrCat(fault, ": ", status.message()));
}

// Another process's page, mapped here. No work uses it at destruction.
class ImportedPage {
 public:
  explicit ImportedPage(const Context& context)
      : context_(context), pages_(context, /*capacity=*/0, /*users=*/nullptr) {}
  ImportedPage(const ImportedPage&) = delete;
  ImportedPage& operator=(const ImportedPage&) = delete;

  ~ImportedPage() {
    if (InForkedChild()) return;
    if (mapped_) Insist([&] { return pages_.Unmap(range_); }).IgnoreError();
    if (!range_.empty())
      Insist([&] { return pages_.FreeAddresses(range_); }).IgnoreError();
    if (page_) Insist([&] { return pages_.Release(*page_); }).IgnoreError();
  }

  uint64_t address() const { return range_.begin; }

  absl::Status Open(int descriptor, uint64_t size) {
    const ScopedContext current(context_);
    STOWAGE_RETURN_IF_ERROR(current.status());
    const Driver& driver = context_.driver();
    CUmemGenericAllocationHandle handle = 0;
    STOWAGE_RETURN_IF_ERROR(Blame(
        CudaStatus(driver,
                   driver.MemImportFromShareableHandle(
                       &handle, std::bit_cast<void*>(intptr_t{descriptor}),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                   "cuMemImportFromShareableHandle"),
        {CUDA_ERROR_UNKNOWN, CUDA_ERROR_INVALID_VALUE,
         CUDA_ERROR_INVALID_HANDLE},
        "has a first descriptor that is not device memory"));
    page_ = Page{handle, size};
    STOWAGE_RETURN_IF_ERROR(CheckLocation());

    // The driver does not tell a handle's size, but maps it only whole.
    const std::string wrong_size = absl::StrCat(
        "says ", size, " bytes, which is not the size of its memory");
    size_t capacity = 0;
    STOWAGE_RETURN_IF_ERROR(
        CudaStatus(driver, driver.DeviceTotalMem(&capacity, context_.device()),
                   "cuDeviceTotalMem"));
    if (size > capacity) return BadTicketError(wrong_size);
    STOWAGE_RETURN_IF_ERROR(AddPeers());
    STOWAGE_ASSIGN_OR_RETURN(range_, pages_.ReserveAddresses(size));
    STOWAGE_RETURN_IF_ERROR(Blame(
        pages_.Map(range_.begin, *page_),
        {CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_INVALID_VALUE}, wrong_size));
    mapped_ = true;
    return pages_.Allow(range_);
  }

 private:
  absl::Status CheckLocation() const {
    const Driver& driver = context_.driver();
    CUmemAllocationProp properties{};
    STOWAGE_RETURN_IF_ERROR(CudaStatus(
        driver,
        driver.MemGetAllocationPropertiesFromHandle(&properties, page_->handle),
        "cuMemGetAllocationPropertiesFromHandle"));
    if (properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        properties.location.id == context_.device()) {
      return absl::OkStatus();
    }
    return BadTicketError("has memory that is not on the GPU that it names");
  }

  // Those in use, whose storages may come to borrow the buffer.
  absl::Status AddPeers() {
    const Driver& driver = context_.driver();
    STOWAGE_ASSIGN_OR_RETURN(const int count, Context::DeviceCount());
    for (int peer = 0; peer < count; ++peer) {
      if (peer == context_.device() || !Context::Exists(peer)) continue;
      int possible = 0;
      STOWAGE_RETURN_IF_ERROR(CudaStatus(
          driver,
          driver.DeviceCanAccessPeer(&possible, peer, context_.device()),
          "cuDeviceCanAccessPeer"));
      if (possible != 0) pages_.AddPeer(peer);
    }
    return absl::OkStatus();
  }

  const Context& context_;
  DevicePages pages_;
  std::optional<Page> page_;
  Range range_;
  bool mapped_ = false;
};

}  // namespace

absl::StatusOr<ImportedBuffer> ImportBuffer(CudaStorage& storage,
                                            const ShareTicket& ticket,
                                            Timeout timeout) {
  const Deadline deadline(timeout);
  const Context& context = storage.device().context();
  STOWAGE_ASSIGN_OR_RETURN(const TicketHeader header, TicketHeader::Of(ticket));
  STOWAGE_ASSIGN_OR_RETURN(const int device, DeviceOfTicket(ticket));
  if (device != context.device()) {
    return BadTicketError(absl::StrCat("is for device ", device,
                                       ", and the storage is on device ",
                                       context.device()));
  }
  const auto& descriptors = ticket.descriptors;
  STOWAGE_ASSIGN_OR_RETURN(std::shared_ptr<SignalLine> line,
                           SignalLine::Join(descriptors[kTicketBoard].get(),
                                            descriptors[kTicketBell].get()));
  const auto page = std::make_shared<ImportedPage>(context);
  STOWAGE_RETURN_IF_ERROR(
      page->Open(descriptors[kTicketMemory].get(), header.page_size));
  STOWAGE_RETURN_IF_ERROR(line->Take(deadline));
  STOWAGE_ASSIGN_OR_RETURN(
      UniqueBuffer buffer,
      storage.AdoptBuffer(page->address(), header.size, page));
  STOWAGE_RETURN_IF_ERROR(line->Claim());
  return ImportedBuffer{std::move(buffer), ShareLink(context, std::move(line))};
}

}  // namespace stowage
