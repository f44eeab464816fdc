#include "stowage/cuda_backend/share/ticket_format.h"

#include <bit>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Padding would carry stray bytes to the other process.
static_assert(std::has_unique_object_representations_v<TicketHeader>);

absl::StatusOr<DeviceUuid> UuidOf(int device) {
  STOWAGE_ASSIGN_OR_RETURN(const Driver* driver, LoadDriver());
  CUuuid uuid{};
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      *driver, driver->DeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
  return std::bit_cast<DeviceUuid>(uuid);
}

std::string TicketHeader::ToBytes() const {
  return {reinterpret_cast<const char*>(this), sizeof(*this)};
}

absl::StatusOr<TicketHeader> TicketHeader::Of(const SocketMessage& ticket) {
  const TicketHeader expected;
  TicketHeader header;
  ticket.bytes.copy(reinterpret_cast<char*>(&header), sizeof(header));
  if (header.magic != expected.magic) {
    return BadTicketError(
        "does not start with Stowage's mark: it is some other message");
  }
  if (header.version != expected.version) {
    return BadTicketError(absl::StrCat("has version ", header.version,
                                       ", and this Stowage reads version ",
                                       expected.version));
  }
  if (ticket.bytes.size() != sizeof(header)) {
    return BadTicketError(absl::StrCat("has ", ticket.bytes.size(),
                                       " bytes, not ", sizeof(header)));
  }
  if (ticket.descriptors.size() != kTicketDescriptors) {
    return BadTicketError(absl::StrCat("came with ", ticket.descriptors.size(),
                                       " descriptors, not ",
                                       int{kTicketDescriptors}));
  }
  if (header.size == 0 || header.size > header.page_size ||
      header.page_size % kGranule != 0) {
    return BadTicketError(absl::StrCat("has impossible sizes: ", header.size,
                                       " bytes in a page of ",
                                       header.page_size));
  }
  return header;
}

absl::Status BadTicketError(const std::string& fault) {
  return MakeError(ErrorKind::kInvalidArgument, "the share ticket " + fault);
}

}  // namespace stowage
