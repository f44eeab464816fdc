#ifndef STOWAGE_RUNTIME_STATISTICS_H_
#define STOWAGE_RUNTIME_STATISTICS_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <utility>

namespace stowage {

// One pool's figures, summed over everything that allocates from it.
struct Statistics {
  // Requested bytes of the buffers that have not been freed.
  uint64_t live_bytes = 0;
  // Requested bytes of freed buffers whose memory waits for a flush, for
  // another stream or for a graph.
  uint64_t pending_bytes = 0;
  // What rounding adds to the live and pending buffers.
  uint64_t padding_bytes = 0;
  // Taken from the driver or the operating system.
  uint64_t held_bytes = 0;
  uint64_t peak_live_bytes = 0;
  uint64_t peak_held_bytes = 0;

  uint64_t allocations = 0;
  // Pages mapped at a further address, to join free memory that lay apart.
  uint64_t remaps = 0;
  // Calls that create, map, unmap or release memory.
  uint64_t driver_calls = 0;

  friend bool operator==(const Statistics&, const Statistics&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Statistics& statistics) {
    return H::combine(std::move(state), statistics.live_bytes,
                      statistics.held_bytes, statistics.allocations);
  }
};

std::ostream& operator<<(std::ostream& out, const Statistics& statistics);

// Such as "512 B" or "1.50 GiB".
std::string FormatBytes(uint64_t bytes);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_STATISTICS_H_
