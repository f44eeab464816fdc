// The allocators under test, behind one interface that costs nothing per call:
// the timed loops are inside it.

#ifndef STOWAGE_BENCHMARKS_ALLOCATOR_H_
#define STOWAGE_BENCHMARKS_ALLOCATOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/runtime/statistics.h"
#include "stowage/tools/trace_player.h"

namespace stowage::bench {

enum class HandleCall { kAlloc, kGet, kDealloc, kFlush };

// One pool of an allocator. Destroying it returns all memory to the driver.
class Pool {
 public:
  virtual ~Pool() = default;

  // Players may run on different threads if they use different streams.
  virtual std::unique_ptr<TracePlayer> NewPlayer(uint32_t slots) = 0;

  // Gives the driver what the allocator can, with its buffers still live.
  virtual absl::Status Trim() { return absl::OkStatus(); }

  // Only Stowage's storages have them.
  virtual std::optional<Statistics> statistics() { return std::nullopt; }

  // Takes 1,000 buffers through their life, each call on all of them in turn,
  // and gives the nanoseconds a buffer that `call` took. Needs handles.
  virtual absl::StatusOr<double> TimeCall(HandleCall call);
};

struct Allocator {
  // An empty pool; one at a time. See Peer (peers/peer.h) for `capacity`.
  std::function<absl::StatusOr<std::unique_ptr<Pool>>(uint32_t streams,
                                                      uint64_t capacity)>
      open;
  bool preallocates = false;
  // Null for an allocator of host memory.
  Gpu* gpu = nullptr;
};

// Stowage's handle interface on host pages, and on the GPU.
Allocator SystemAllocator();
Allocator HandleAllocator(Gpu& gpu);

// Handles over cuMemAllocAsync (baseline.h), and that call with nothing on top.
Allocator BaselineAllocator(Gpu& gpu);
Allocator DriverPoolAllocator(Gpu& gpu);

// Stowage's pointer interface, from libstowage.so.
absl::StatusOr<Allocator> PointerAllocator(Gpu& gpu,
                                           const std::string& library);

// The peer called `name` in a plug-in (peers/peer.h).
absl::StatusOr<Allocator> PlugInAllocator(Gpu& gpu, const std::string& library,
                                          const std::string& name);

// A peer that does nothing, to show what the benchmark itself costs.
Allocator IdleAllocator();

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_ALLOCATOR_H_
