#ifndef STOWAGE_TESTS_MODEL_POOL_MODEL_H_
#define STOWAGE_TESTS_MODEL_POOL_MODEL_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/tests/model/program.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::model {

// Runs a call into the library. A call that fails changes nothing, so one that
// an injected driver failure has hit is simply made again.
absl::Status Call(absl::FunctionRef<absl::Status()> call);

// The kind of error, with no injected failure in the way.
template <typename Refused>
ErrorKind RefusalOf(Refused call) {
  return KindOf(Call([&] { return test::StatusOf(call()); }));
}

// What a pool's figures must be, and when it may wait or refuse. Each method
// fails the running test if the pool does otherwise. Thread-safe.
class PoolModel {
 public:
  // While threads share a pool, only the figures at the end are `exact`.
  PoolModel(MemoryPool& pool, Memory memory, uint64_t capacity, bool exact,
            bool checked = false)
      : pool_(pool),
        memory_(memory),
        capacity_(capacity),
        exact_(exact),
        checked_(checked) {}

  Memory memory() const { return memory_; }
  uint64_t capacity() const { return capacity_; }

  // Judges the outcome of `allocate`, and returns whether it made a buffer.
  // For a `placed` one the host may wait.
  bool Allocate(uint64_t size, absl::FunctionRef<absl::Status()> allocate,
                bool placed = false);
  void Freed(uint64_t size) { live_ -= size; }
  // The same for a change of a buffer's size.
  bool Resize(uint64_t from, uint64_t to,
              absl::FunctionRef<absl::Status()> resize);
  // A buffer has come that is live here, but held elsewhere.
  void Imported(uint64_t size);

  // Judges `sleep`, of a group with `live` bytes, and returns what the pool has
  // given back.
  uint64_t Sleep(uint64_t live, absl::FunctionRef<absl::Status()> sleep);
  // Judges `wake`, and returns whether the group woke.
  bool Wake(uint64_t given_back, absl::FunctionRef<absl::Status()> wake);

  // For the verbs that concern a whole pool. At least `unflushed` bytes wait
  // for a flush.
  void Apply(const Operation& operation, uint64_t unflushed);

  // With no buffer or graph left, one allocation can have all the memory
  // there is: `use_once` allocates and frees it. Then a trim leaves nothing.
  void ExpectEmpty(absl::FunctionRef<void(uint64_t size)> use_once);

 private:
  uint64_t ceiling() const;
  void AddLive(uint64_t size);
  void ExpectNoRoomFor(uint64_t size, const absl::Status& status,
                       uint64_t used_before = 0);
  void SetLimit(uint64_t headroom);
  void Preallocate(uint64_t more);
  void CheckFigures(uint64_t unflushed);

  MemoryPool& pool_;
  const Memory memory_;
  const uint64_t capacity_;
  const bool exact_;
  const bool checked_;
  std::atomic<uint64_t> live_ = 0;
  std::atomic<uint64_t> allocations_ = 0;
  // Only if exact_.
  uint64_t peak_live_ = 0;
  uint64_t placed_ = 0;
  // No less than the pool counts and does not hold: what sleeps, or is
  // imported.
  uint64_t unheld_ = 0;
};

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_POOL_MODEL_H_
