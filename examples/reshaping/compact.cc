// Packs the few buffers that are left of many, and gives their pages back.

#include <cstdint>
#include <iostream>
#include <vector>

#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"

namespace {

absl::Status Run() {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  stowage::CudaStorage& storage = lane->storage();
  std::vector<stowage::StorageHandle> buffers(2000);
  for (stowage::StorageHandle& buffer : buffers) {
    STOWAGE_ASSIGN_OR_RETURN(buffer, storage.Alloc(128 << 10));
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    STOWAGE_RETURN_IF_ERROR(i % 10 == 0 ? lane->Fill(buffers[i], i / 10)
                                        : storage.Dealloc(buffers[i].id));
  }
  STOWAGE_RETURN_IF_ERROR(storage.Flush());

  // Every page still has a live buffer, so a trim gains next to nothing.
  STOWAGE_RETURN_IF_ERROR(storage.pool().Trim());
  const uint64_t trimmed = storage.pool().statistics().held_bytes;
  STOWAGE_RETURN_IF_ERROR(storage.Compact());
  const uint64_t compacted = storage.pool().statistics().held_bytes;

  // The handles are as good as before.
  for (size_t i = 0; i < buffers.size(); i += 10) {
    STOWAGE_RETURN_IF_ERROR(lane->Expect(buffers[i], i / 10));
  }
  std::cout << "Held after a trim: " << stowage::FormatBytes(trimmed)
            << ". After Compact: " << stowage::FormatBytes(compacted) << ".\n";
  return example::Require(compacted < trimmed / 4, "Compact gave little back");
}

}  // namespace

int main() { return example::ExitStatus(Run()); }
