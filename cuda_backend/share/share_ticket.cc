#include "stowage/cuda_backend/share/share_ticket.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/share/signal_line.h"
#include "stowage/cuda_backend/share/ticket_format.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

absl::Status CheckCallersSocket(int socket) {
  return CheckUnixSocket(socket, absl::StrCat("descriptor ", socket));
}

}  // namespace

absl::Status SendTicket(int socket, ShareTicket&& ticket, Timeout timeout) {
  ShareTicket taken = std::move(ticket);
  STOWAGE_RETURN_IF_ERROR(CheckCallersSocket(socket));
  STOWAGE_RETURN_IF_ERROR(TicketHeader::Of(taken).status());
  absl::Status status = SendMessage(socket, taken, Deadline(timeout));
  if (NativeCodeOf(status) == kTimedOut) ticket = std::move(taken);
  return status;
}

absl::StatusOr<ShareTicket> ReceiveTicket(int socket, Timeout timeout) {
  STOWAGE_RETURN_IF_ERROR(CheckCallersSocket(socket));
  STOWAGE_ASSIGN_OR_RETURN(
      ShareTicket ticket,
      ReceiveMessage(socket, sizeof(TicketHeader), Deadline(timeout)));
  STOWAGE_RETURN_IF_ERROR(TicketHeader::Of(ticket).status());
  return ticket;
}

absl::Status AwaitTicket(const ShareTicket& ticket, Timeout timeout) {
  STOWAGE_RETURN_IF_ERROR(TicketHeader::Of(ticket).status());
  STOWAGE_ASSIGN_OR_RETURN(
      const auto line, SignalLine::Join(ticket.descriptors[kTicketBoard].get(),
                                        ticket.descriptors[kTicketBell].get()));
  return line->Take(Deadline(timeout));
}

absl::StatusOr<int> DeviceOfTicket(const ShareTicket& ticket) {
  STOWAGE_ASSIGN_OR_RETURN(const TicketHeader header, TicketHeader::Of(ticket));
  STOWAGE_ASSIGN_OR_RETURN(const int count, Context::DeviceCount());
  for (int device = 0; device < count; ++device) {
    STOWAGE_ASSIGN_OR_RETURN(const DeviceUuid uuid, UuidOf(device));
    if (uuid == header.device) return device;
  }
  return BadTicketError(absl::StrCat(
      "is for the GPU with UUID ",
      absl::BytesToHexString({header.device.data(), header.device.size()}),
      ", which this process does not see; check CUDA_VISIBLE_DEVICES"));
}

}  // namespace stowage
