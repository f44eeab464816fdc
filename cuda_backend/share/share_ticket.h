#ifndef STOWAGE_CUDA_BACKEND_SHARE_SHARE_TICKET_H_
#define STOWAGE_CUDA_BACKEND_SHARE_SHARE_TICKET_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/share/deadline.h"     // IWYU pragma: export
#include "stowage/cuda_backend/share/unix_socket.h"  // IWYU pragma: export

namespace stowage {

// The right to import one buffer once: a few `bytes`, and three `descriptors`
// whose order matters. Whoever has it can read and write the buffer. It keeps
// the memory, and while a copy of it is open the importer's death goes
// unnoticed, so drop it once it has been passed on or used.
using ShareTicket = SocketMessage;

// `socket` is a connected Unix socket, of type SOCK_STREAM or SOCK_SEQPACKET,
// that stays the caller's and may carry other messages between tickets. If its
// other end is closed these fail with kSystem and the errno value EPIPE.
//
// Sending uses the ticket up, unless it times out.
absl::Status SendTicket(int socket, ShareTicket&& ticket,
                        Timeout timeout = kNoTimeout);
// Fails with kInvalidArgument if what comes is no ticket.
absl::StatusOr<ShareTicket> ReceiveTicket(int socket,
                                          Timeout timeout = kNoTimeout);

// This process's number for the GPU that the ticket's buffer is on. Fails with
// kInvalidArgument if it does not see that GPU. Makes no context.
absl::StatusOr<int> DeviceOfTicket(const ShareTicket& ticket);

// Waits as an import would, but leaves the ticket unused. For a caller that
// should not hold a storage meanwhile.
absl::Status AwaitTicket(const ShareTicket& ticket,
                         Timeout timeout = kNoTimeout);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_SHARE_TICKET_H_
