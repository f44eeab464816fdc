// What is in a ShareTicket.

#ifndef STOWAGE_CUDA_BACKEND_SHARE_TICKET_FORMAT_H_
#define STOWAGE_CUDA_BACKEND_SHARE_TICKET_FORMAT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/share/unix_socket.h"

namespace stowage {

// The places of the descriptors: the driver's, and then SignalLine's.
enum TicketDescriptor : uint8_t {
  kTicketMemory,
  kTicketBoard,
  kTicketBell,
  kTicketDescriptors
};

// Unlike its number, the same in every process.
using DeviceUuid = std::array<char, 16>;

absl::StatusOr<DeviceUuid> UuidOf(int device);

// The bytes, in the machine's own order.
struct TicketHeader {
  std::array<char, 8> magic = {'S', 'T', 'O', 'W', 'A', 'G', 'E', '\n'};
  // Changes with this struct, and with SignalLine's board.
  uint64_t version = 1;
  DeviceUuid device = {};
  // The buffer is at the start of the page.
  uint64_t size = 0;
  uint64_t page_size = 0;

  std::string ToBytes() const;
  // Checks all that needs neither the driver nor a look into the descriptors.
  static absl::StatusOr<TicketHeader> Of(const SocketMessage& ticket);
};

// kInvalidArgument: "the share ticket", then `fault`.
absl::Status BadTicketError(const std::string& fault);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_TICKET_FORMAT_H_
