#ifndef STOWAGE_CUDA_BACKEND_CHECK_POISONER_H_
#define STOWAGE_CUDA_BACKEND_CHECK_POISONER_H_

#include <cuda.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Fills device memory with one byte value, and finds where that has changed.
// It has a stream of its own, so it waits for no other work and harms no
// capture. No call needs a current context. Only the const methods are
// thread-safe.
class Poisoner {
 public:
  // As a float of any width this is near 0, so that adding to it changes it.
  static constexpr uint8_t kPoison = 0xA5;

  static absl::StatusOr<std::unique_ptr<Poisoner>> Create(
      const Context& context);
  // Waits for the device.
  ~Poisoner();

  Poisoner(const Poisoner&) = delete;
  Poisoner& operator=(const Poisoner&) = delete;

  const Context& context() const { return context_; }
  CUstream stream() const { return stream_; }

  // Queues the fill on a stream of the context that is not being captured.
  absl::Status PoisonOn(CUstream stream, Range range) const;
  // Returns once the fill is done.
  absl::Status Poison(Range range);

  // Whether all of the ranges hold nothing but poison.
  absl::StatusOr<bool> IsIntact(absl::Span<const Range> ranges);
  // From the first to the last byte that is not poison; empty if there is none.
  absl::StatusOr<Range> WrittenPartOf(Range range);

 private:
  explicit Poisoner(const Context& context)
      : context_(context), driver_(context.driver()) {}

  absl::Status Wait();
  absl::Status LaunchSearch(Range range);

  const Context& context_;
  const Driver& driver_;
  CUfunction find_write_ = nullptr;
  CUstream stream_ = nullptr;
  // One pinned word, which the kernel sets.
  void* found_ = nullptr;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_POISONER_H_
