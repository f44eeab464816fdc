#include <iostream>

#include "stowage/cuda_backend/default_storage.h"
#include "stowage/runtime/error.h"

absl::Status Run() {
  // GPU memory where there is a GPU, and system memory elsewhere.
  STOWAGE_ASSIGN_OR_RETURN(auto storage, stowage::CreateDefaultStorage());
  STOWAGE_ASSIGN_OR_RETURN(auto tensor, storage->Alloc(1 << 20));
  STOWAGE_ASSIGN_OR_RETURN(auto view, tensor.Slice(4096, 1024));
  STOWAGE_ASSIGN_OR_RETURN(auto resource, storage->Get(view));
  STOWAGE_RETURN_IF_ERROR(storage->Dealloc(tensor.id));  // The id is dead...
  std::cout << "launch on " << resource << "\n";  // ...but the memory is good
  return storage->Flush();  // until here, and is then reused in stream order.
}

int main() {
  const absl::Status status = Run();
  std::cout << status << "\n";
  return status.ok() ? 0 : 1;
}
