// The card as the benchmarks see it.

#ifndef STOWAGE_BENCHMARKS_GPU_H_
#define STOWAGE_BENCHMARKS_GPU_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/tools/cuda_streams.h"

// STOWAGE_CU(driver, MemFree, pointer) is cuMemFree(pointer) as a status.
#define STOWAGE_CU(driver, name, ...) \
  ::stowage::CudaStatus(driver, (driver).name(__VA_ARGS__), "cu" #name)

namespace stowage::bench {

// Device 0, whose context is current on the opening thread while this lives.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open();

  explicit Gpu(const Context& context)
      : context_(context), scope_(context), streams_(context) {}

  const Context& context() const { return context_; }
  const Driver& driver() const { return context_.driver(); }
  CudaStreams& streams() { return streams_; }

  absl::StatusOr<uint64_t> FreeBytes() const;

  // Waits for the device, and then for as long as the driver may take to scrub
  // `bytes` that it was just given back. That would slow the next allocations.
  absl::Status Settle(uint64_t bytes) const;

 private:
  const Context& context_;
  const ScopedContext scope_;
  CudaStreams streams_;
};

// Memory that is taken only so that an allocator cannot have it.
class Ballast {
 public:
  explicit Ballast(const Gpu& gpu) : gpu_(gpu) {}
  ~Ballast();

  Ballast(const Ballast&) = delete;
  Ballast& operator=(const Ballast&) = delete;

  // Grows or shrinks until `bytes` are free, rounded down to a 2 MiB page.
  absl::Status LeaveFree(uint64_t bytes);

 private:
  const Gpu& gpu_;
  std::vector<CUdeviceptr> chunks_;
};

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_GPU_H_
