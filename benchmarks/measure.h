// The measurements. Each opens its own pool, and gives named figures.

#ifndef STOWAGE_BENCHMARKS_MEASURE_H_
#define STOWAGE_BENCHMARKS_MEASURE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/benchmarks/allocator.h"
#include "stowage/benchmarks/workload.h"
#include "stowage/tools/trace.h"

namespace stowage::bench {

using Figures = std::map<std::string, double>;

// Opens a pool in which `live_bytes` fit with room to spare, if the card has
// it.
absl::StatusOr<std::unique_ptr<Pool>> OpenRoomy(const Allocator& allocator,
                                                uint32_t streams,
                                                uint64_t live_bytes);

// Destroys the pool, and leaves the card settled for whoever is timed next.
absl::Status Close(const Allocator& allocator, std::unique_ptr<Pool> pool);

// ns          for a pair on one thread: the median of samples after a warm-up
// host_bytes  resident memory that the process gained, for each live buffer
// remaps      in all, where the pool counts them
absl::StatusOr<Figures> MeasureChurn(const Allocator& allocator,
                                     absl::Span<const Workload> workloads);

// ns  for one call with 1,000 buffers live: the median of samples
absl::StatusOr<Figures> MeasureCall(const Allocator& allocator,
                                    HandleCall call);

// ns               for a pair: the median of passes 2 to 4
// second_ns        in pass 2
// cold_ns          in pass 1, opening the pool included
// p999_ns, max_ns  of single allocations in pass 5, reading the clock included
// streams          of the trace
// and, where the pool counts them,
// pool_held        most bytes held in all passes, over the peak of live bytes
// cold_remaps, second_remaps, warm_remaps  in pass 1, pass 2 and passes 2 to 4
absl::StatusOr<Figures> MeasureReplay(const Allocator& allocator,
                                      const Trace& trace);

// The rest need a GPU that nothing else is using.

// held       the most memory that the driver gave out during a pass from an
//            empty pool, over the peak of live bytes
// warm_held  the same, counting also what is held after a second pass
absl::StatusOr<Figures> MeasureHeld(const Allocator& allocator,
                                    const Trace& trace);

// held  what the driver has given out after the frees and the pool's own trim,
//       over the live bytes
absl::StatusOr<Figures> MeasureTrimmed(const Allocator& allocator,
                                       const SparseWorkload& workload);

// fits       the least free memory, over the peak of live bytes, that serves a
//            pass; absent if no ratio up to 2 was found within `seconds`
// fails_at   the greatest ratio at which it ran out of memory, if any
absl::StatusOr<Figures> MeasureFits(const Allocator& allocator,
                                    const Trace& trace, Ballast& ballast,
                                    double seconds);

// The time of a copy between two large buffers over that between two from
// cuMemAlloc, by a kernel and by the driver:
// kernel_fresh, copy_fresh    from an empty pool
// kernel_reused, copy_reused  from memory that many smaller buffers had before
absl::StatusOr<Figures> MeasureBandwidth(const Allocator& allocator);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_MEASURE_H_
