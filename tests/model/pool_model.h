#ifndef STOWAGE_TESTS_MODEL_POOL_MODEL_H_
#define STOWAGE_TESTS_MODEL_POOL_MODEL_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/tests/model/program.h"

namespace stowage::model {

// Runs a call into the library. A call that fails changes nothing, so one that
// an injected driver failure has hit is simply made again.
absl::Status Call(absl::FunctionRef<absl::Status()> call);

// What a pool's figures must be, and when it may wait or refuse. Each method
// fails the running test if the pool does otherwise. Thread-safe.
class PoolModel {
 public:
  // While threads share a pool, only the figures at the end are `exact`.
  PoolModel(MemoryPool& pool, Memory memory, uint64_t capacity, bool exact)
      : pool_(pool), memory_(memory), capacity_(capacity), exact_(exact) {}

  // Judges the outcome of `allocate`, and returns whether it made a buffer.
  bool Allocate(uint64_t size, absl::FunctionRef<absl::Status()> allocate);
  void Freed(uint64_t size) { live_ -= size; }

  // For the verbs that concern a whole pool. At least `unflushed` bytes wait
  // for a flush.
  void Apply(const Operation& operation, uint64_t unflushed);

  // With no buffer or graph left, one allocation can have all the memory
  // there is: `use_once` allocates and frees it. Then a trim leaves nothing.
  void ExpectEmpty(absl::FunctionRef<void(uint64_t size)> use_once);

 private:
  uint64_t ceiling() const;
  void SetLimit(uint64_t headroom);
  void Preallocate(uint64_t more);
  void CheckFigures(uint64_t unflushed);

  MemoryPool& pool_;
  const Memory memory_;
  const uint64_t capacity_;
  const bool exact_;
  std::atomic<uint64_t> live_ = 0;
  std::atomic<uint64_t> allocations_ = 0;
  // Only if exact_.
  uint64_t peak_live_ = 0;
};

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_POOL_MODEL_H_
