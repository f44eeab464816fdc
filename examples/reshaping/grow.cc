// A buffer that grows and shrinks where it is, as a contiguous KV cache would.

#include <cstdint>
#include <iostream>

#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"

namespace {

constexpr uint64_t kStep = 4 << 20;
constexpr int kSteps = 16;

absl::Status Run() {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  stowage::CudaStorage& storage = lane->storage();
  // The maximum sets aside addresses, not memory.
  STOWAGE_ASSIGN_OR_RETURN(
      stowage::StorageHandle cache,
      storage.Alloc(kStep, {.max_size = uint64_t{4} << 30}));
  STOWAGE_ASSIGN_OR_RETURN(const auto at_first, storage.Get(cache));

  for (int step = 0; step < kSteps; ++step) {
    STOWAGE_ASSIGN_OR_RETURN(cache,
                             storage.Resize(cache.id, (step + 1) * kStep));
    STOWAGE_ASSIGN_OR_RETURN(const auto newest, cache.DropFront(step * kStep));
    STOWAGE_RETURN_IF_ERROR(lane->Fill(newest, step));
  }
  std::cout << "Grown: " << storage.pool().statistics() << "\n";

  STOWAGE_ASSIGN_OR_RETURN(cache, storage.Resize(cache.id, kSteps / 2 * kStep));
  STOWAGE_RETURN_IF_ERROR(storage.Flush());
  for (int step = 0; step < kSteps / 2; ++step) {
    STOWAGE_ASSIGN_OR_RETURN(const auto part, cache.Slice(step * kStep, kStep));
    STOWAGE_RETURN_IF_ERROR(lane->Expect(part, step));
  }
  STOWAGE_ASSIGN_OR_RETURN(const auto at_last, storage.Get(cache));
  return example::Require(at_last.pointer == at_first.pointer,
                          "the buffer moved");
}

}  // namespace

int main() { return example::ExitStatus(Run()); }
