// Gives a model's device memory back for a while. Its weights wait in pinned
// memory, and return at the same addresses.

#include <cstdint>
#include <iostream>

#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"

namespace {

absl::Status Run() {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  stowage::CudaStorage& storage = lane->storage();
  STOWAGE_ASSIGN_OR_RETURN(const auto device, stowage::CudaDevice::Get(0));
  STOWAGE_ASSIGN_OR_RETURN(const auto model,
                           stowage::SleepGroup::Create(device, "model"));
  STOWAGE_ASSIGN_OR_RETURN(const auto weights,
                           storage.Alloc(64 << 20, {.group = model.get()}));
  STOWAGE_RETURN_IF_ERROR(lane->Fill(weights, 7));
  STOWAGE_ASSIGN_OR_RETURN(const auto before, storage.Get(weights));

  STOWAGE_ASSIGN_OR_RETURN(const auto pinned, stowage::PinnedStorage::Create());
  STOWAGE_RETURN_IF_ERROR(model->Sleep(pinned.get()));  // Null would discard.
  std::cout << "Get says: " << storage.Get(weights).status().message() << "\n";
  STOWAGE_RETURN_IF_ERROR(example::Require(
      storage.pool().statistics().held_bytes == 0, "memory is still held"));

  STOWAGE_RETURN_IF_ERROR(model->Wake());
  STOWAGE_RETURN_IF_ERROR(lane->Expect(weights, 7));
  STOWAGE_ASSIGN_OR_RETURN(const auto after, storage.Get(weights));
  return example::Require(after.pointer == before.pointer, "the weights moved");
}

}  // namespace

int main() { return example::ExitStatus(Run()); }
