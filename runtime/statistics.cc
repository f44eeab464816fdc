#include "stowage/runtime/statistics.h"

#include <array>
#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"

namespace stowage {

std::ostream& operator<<(std::ostream& out, const Statistics& statistics) {
  return out << absl::StreamFormat(
             "live %s (peak %s), pending %s, padding %s, held %s (peak %s), "
             "%d allocations, %d remaps, %d driver calls",
             FormatBytes(statistics.live_bytes),
             FormatBytes(statistics.peak_live_bytes),
             FormatBytes(statistics.pending_bytes),
             FormatBytes(statistics.padding_bytes),
             FormatBytes(statistics.held_bytes),
             FormatBytes(statistics.peak_held_bytes), statistics.allocations,
             statistics.remaps, statistics.driver_calls);
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  const int unit = static_cast<int>(std::bit_width(bytes) - 1) / 10;
  return absl::StrFormat("%.2f %s",
                         std::ldexp(static_cast<double>(bytes), -10 * unit),
                         kUnits[unit]);
}

}  // namespace stowage
