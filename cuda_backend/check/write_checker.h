#ifndef STOWAGE_CUDA_BACKEND_CHECK_WRITE_CHECKER_H_
#define STOWAGE_CUDA_BACKEND_CHECK_WRITE_CHECKER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/check/buffers_in_use.h"
#include "stowage/cuda_backend/check/guarded_buffer.h"
#include "stowage/cuda_backend/check/inspector.h"
#include "stowage/cuda_backend/check/poisoner.h"
#include "stowage/runtime/pool/broker.h"
#include "stowage/runtime/pool/lender.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// Gives each of a pool's buffers a block of its own, and follows that through
//
//   live         only the guards are poison
//   freed        work that was queued before the free may still write it
//   quarantined  that work has passed, and all of the block is poison
//
// A block is inspected when it leaves the quarantine for the pool, and by every
// check. Thread-safe.
class WriteChecker final : public Broker, public Lender {
 public:
  WriteChecker(Pool& pool, std::unique_ptr<Poisoner> poisoner);
  ~WriteChecker() override;

  // Waits for the device, and inspects every block. kStrayWrite if anything has
  // been found since the last call.
  absl::Status Check();
  // The same where no caller could take a status: it goes to standard error.
  void CheckAtTheEnd();

  absl::StatusOr<std::optional<Allocation>> Allocate(Arena& arena,
                                                     uint64_t size) override;
  void Upkeep(Arena& arena) override;
  absl::Status Trim() override;

  void TakeBack(uint64_t address, FencePtr fence) override {
    in_use_.Free(address, std::move(fence));
  }
  void Identify(uint64_t address, uint64_t id) override {
    in_use_.SetId(address, id);
  }

 private:
  // A block leaves the quarantine once this much has entered after it.
  uint64_t QuarantineBytes() const;
  std::optional<Allocation> ReuseTemporary(Arena& arena, uint64_t size,
                                           uint64_t spare);
  Allocation Lend(Arena& arena, GuardedBuffer buffer);
  void Sell(const Allocation& block);

  // These need mutex_.
  absl::Status QuarantinePassed();
  absl::Status ShrinkQuarantine(uint64_t bytes);
  absl::Status InspectAll();
  absl::StatusOr<std::optional<Allocation>> BuyUnderPressure(uint64_t size);

  Pool& pool_;
  const std::unique_ptr<Poisoner> poisoner_;
  const std::shared_ptr<Arena> stock_;
  BuffersInUse in_use_;

  // Taken before the pool's mutex. While it is held no block changes hands, so
  // what is being inspected stays forbidden. Guards the poisoner too.
  std::mutex mutex_;
  Inspector inspector_;
  // Oldest first.
  std::deque<GuardedBuffer> quarantine_;
  uint64_t quarantined_bytes_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CHECK_WRITE_CHECKER_H_
