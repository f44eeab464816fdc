// Writes one byte past a buffer, and has the checked mode report it.

#include <cstdlib>
#include <iostream>

#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/tracking/scope.h"

namespace {

absl::Status Run() {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  stowage::CudaStorage& storage = lane->storage();
  const stowage::MemoryScope label(storage.pool(), "logits", nullptr);
  STOWAGE_ASSIGN_OR_RETURN(const auto logits, storage.Alloc(1000));
  STOWAGE_RETURN_IF_ERROR(lane->Fill(logits, 1));
  STOWAGE_RETURN_IF_ERROR(storage.device().CheckWrites());

  // A handle cannot reach past its buffer, but a kernel's raw pointer can.
  STOWAGE_ASSIGN_OR_RETURN(const auto resource, storage.Get(logits));
  stowage::Region too_long = storage.RegionOf(resource);
  ++too_long.size;
  STOWAGE_RETURN_IF_ERROR(
      lane->copier().Fill(stowage::Buffer::Unowned(too_long), 1));

  const absl::Status found = storage.device().CheckWrites();
  std::cout << "CheckWrites says: " << found.message() << "\n";
  return example::Require(
      stowage::KindOf(found) == stowage::ErrorKind::kStrayWrite,
      "the overrun was missed");
}

}  // namespace

int main() {
  // Usually set from outside, on a program that knows nothing of it.
  setenv("STOWAGE_CHECK", "1", /*replace=*/1);
  return example::ExitStatus(Run());
}
