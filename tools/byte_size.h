#ifndef STOWAGE_TOOLS_BYTE_SIZE_H_
#define STOWAGE_TOOLS_BYTE_SIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace stowage {

// Reads a size such as "4096", "512M", "1.5 GiB" or "80GB", in any letter case,
// and rounds it down to whole bytes. KB, MB, GB and TB are powers of 1,000; the
// other units are powers of 1,024.
absl::StatusOr<uint64_t> ParseByteSize(absl::string_view text);

}  // namespace stowage

#endif  // STOWAGE_TOOLS_BYTE_SIZE_H_
