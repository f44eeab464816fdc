// Exports, tickets, imports and links.

#include <memory>
#include <utility>

#include "stowage/cuda_backend/share/share.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/storage.h"

struct stowage_link : stowage::ShareLink {};
struct stowage_ticket : stowage::ShareTicket {};

namespace stowage::c {
namespace {

Timeout TimeoutOf(int milliseconds) {
  return milliseconds < 0 ? kNoTimeout : Timeout(milliseconds);
}

absl::Status GiveLink(ShareLink made, stowage_link** link) {
  if (link != nullptr) *link = new stowage_link{std::move(made)};
  return absl::OkStatus();
}

absl::Status Send(absl::StatusOr<Export> made, int socket, int timeout_ms,
                  stowage_link** link) {
  if (!made.ok()) return made.status();
  STOWAGE_RETURN_IF_ERROR(
      SendTicket(socket, std::move(made->ticket), TimeoutOf(timeout_ms)));
  return GiveLink(std::move(made->link), link);
}

// Unmaps an import as soon as it ends. A process that only receives makes no
// other call on the pool, and would keep the exporter's memory for ever.
Buffer UnmappedWhenFreed(UniqueBuffer import, CudaDevice& device) {
  const Region region = import.region();
  const auto unmap = [&device](UniqueBuffer* ended) {
    delete ended;
    device.CollectFreed().IgnoreError();
  };
  return Buffer::Own(region, std::shared_ptr<UniqueBuffer>(
                                 new UniqueBuffer(std::move(import)), unmap));
}

}  // namespace
}  // namespace stowage::c

using stowage::c::GiveLink;
using stowage::c::Guard;
using stowage::c::RequireCuda;
using stowage::c::Send;
using stowage::c::TimeoutOf;

stowage_status stowage_export(stowage_storage* storage, stowage_handle handle,
                              int socket, int timeout_ms, stowage_link** link) {
  return Guard([&] {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "exports no buffer"));
    return Send(ExportBuffer(*storage->cuda, stowage::c::FromC(handle)), socket,
                timeout_ms, link);
  });
}

stowage_status stowage_export_pointer(void* ptr, size_t size, int device,
                                      CUstream stream, int socket,
                                      int timeout_ms, stowage_link** link) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(ptr);
    STOWAGE_ASSIGN_OR_RETURN(auto* const home, stowage::c::OpenDevice(device));
    return Send(
        ExportPointer(*home, reinterpret_cast<CUdeviceptr>(ptr), size, stream),
        socket, timeout_ms, link);
  });
}

stowage_status stowage_buffer_export(const stowage_buffer* buffer, int socket,
                                     int timeout_ms, stowage_link** link) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(buffer);
    if (buffer->placed == nullptr) {
      return stowage::MakeError(stowage::ErrorKind::kInvalidArgument,
                                "the buffer was not allocated as shareable");
    }
    STOWAGE_ASSIGN_OR_RETURN(const auto held, stowage::c::Settled(*buffer));
    return Send(buffer->placed->ExportWhole(held.bytes), socket, timeout_ms,
                link);
  });
}

stowage_status stowage_ticket_receive(int socket, int timeout_ms,
                                      stowage_ticket** ticket) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(ticket);
    STOWAGE_ASSIGN_OR_RETURN(
        auto received, stowage::ReceiveTicket(socket, TimeoutOf(timeout_ms)));
    *ticket = new stowage_ticket{std::move(received)};
    return absl::OkStatus();
  });
}

stowage_status stowage_ticket_device(const stowage_ticket* ticket,
                                     int* device) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(ticket);
    STOWAGE_REQUIRE(device);
    STOWAGE_ASSIGN_OR_RETURN(*device, DeviceOfTicket(*ticket));
    return absl::OkStatus();
  });
}

void stowage_ticket_destroy(stowage_ticket* ticket) { delete ticket; }

stowage_status stowage_import(stowage_storage* storage,
                              const stowage_ticket* ticket, int timeout_ms,
                              stowage_handle* handle, stowage_buffer** owner,
                              stowage_link** link) {
  return Guard([&]() -> absl::Status {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "imports no buffer"));
    STOWAGE_REQUIRE(ticket);
    STOWAGE_REQUIRE(handle);
    STOWAGE_REQUIRE(owner);
    STOWAGE_ASSIGN_OR_RETURN(
        auto imported,
        ImportBuffer(*storage->cuda, *ticket, TimeoutOf(timeout_ms)));
    *handle = stowage::c::ToC(imported.buffer.handle());
    *owner = new stowage_buffer{std::move(imported.buffer)};
    return GiveLink(std::move(imported.link), link);
  });
}

stowage_status stowage_buffer_import(const stowage_ticket* ticket,
                                     int timeout_ms, stowage_buffer** buffer,
                                     stowage_link** link) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(ticket);
    STOWAGE_REQUIRE(buffer);
    STOWAGE_ASSIGN_OR_RETURN(const int ordinal, DeviceOfTicket(*ticket));
    STOWAGE_ASSIGN_OR_RETURN(auto* const home, stowage::c::OpenDevice(ordinal));
    // Other threads may have the device's storage meanwhile.
    STOWAGE_RETURN_IF_ERROR(AwaitTicket(*ticket, TimeoutOf(timeout_ms)));
    return stowage::c::WithCudaStorageOf(
        &home->pool(), [&](stowage::CudaStorage& storage) -> absl::Status {
          STOWAGE_ASSIGN_OR_RETURN(
              auto imported, ImportBuffer(storage, *ticket, TimeoutOf(0)));
          *buffer = new stowage_buffer{
              stowage::c::UnmappedWhenFreed(std::move(imported.buffer), *home)};
          return GiveLink(std::move(imported.link), link);
        });
  });
}

stowage_status stowage_link_signal(stowage_link* link, CUstream stream) {
  return Guard([&] {
    STOWAGE_REQUIRE(link);
    return link->Signal(stream);
  });
}

stowage_status stowage_link_wait(stowage_link* link, int timeout_ms) {
  return Guard([&] {
    STOWAGE_REQUIRE(link);
    return link->Wait(TimeoutOf(timeout_ms));
  });
}

void stowage_link_destroy(stowage_link* link) { delete link; }
