#include "stowage/cuda_backend/kernel_launch.h"

#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/error.h"

namespace stowage {

absl::Status Launch(CudaStorage& storage, CUfunction kernel,
                    const LaunchShape& shape,
                    absl::Span<const KernelArgument> arguments) {
  const Context& context = storage.device().context();
  const ScopedContext current(context);
  STOWAGE_RETURN_IF_ERROR(current.status());
  STOWAGE_ASSIGN_OR_RETURN(void** parameters,
                           storage.KernelArguments(arguments));
  const auto& [grid, block, shared_bytes] = shape;
  STOWAGE_RETURN_IF_ERROR(CudaStatus(
      context.driver(),
      context.driver().LaunchKernel(kernel, grid.x, grid.y, grid.z, block.x,
                                    block.y, block.z, shared_bytes,
                                    storage.stream(), parameters, nullptr),
      "cuLaunchKernel"));
  return storage.Flush();
}

}  // namespace stowage
