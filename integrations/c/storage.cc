// The handle interface, and launches.

#include "stowage/integrations/c/storage.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/runtime/system_storage.h"

namespace stowage::c {
namespace {

// Names a CUDA storage's own type, whose hot paths are inline.
template <typename Use>
absl::Status OnStorage(stowage_storage& storage, Use use) {
  return ABSL_PREDICT_TRUE(storage.cuda != nullptr) ? use(*storage.cuda)
                                                    : use(*storage.storage);
}

absl::StatusOr<KernelArgument> ArgumentFromC(const stowage_argument& argument,
                                             size_t position) {
  const auto error = [&](const char* fault) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("argument ", position, ": ", fault));
  };
  switch (argument.kind) {
    case STOWAGE_ARGUMENT_HANDLE:
      return KernelArgument(FromC(argument.as.handle));
    case STOWAGE_ARGUMENT_BINDING: {
      const auto& [slot, generation, id] = argument.as.binding;
      return KernelArgument(Binding{slot, generation, {id}});
    }
    case STOWAGE_ARGUMENT_BYTES:
      if (argument.as.bytes == nullptr) return error("its bytes are null");
      return KernelArgument::Bytes(argument.as.bytes);
    default:
      return error("its kind is not a STOWAGE_ARGUMENT_ value");
  }
}

// Fills storage->arguments.
absl::Status TakeArguments(stowage_storage* storage,
                           const stowage_argument* arguments, size_t count) {
  STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "runs no kernels"));
  storage->arguments.clear();
  for (size_t i = 0; i < count; ++i) {
    STOWAGE_REQUIRE(arguments);
    STOWAGE_ASSIGN_OR_RETURN(const auto argument,
                             ArgumentFromC(arguments[i], i));
    storage->arguments.push_back(argument);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace stowage::c

using stowage::c::Deliver;
using stowage::c::FromC;
using stowage::c::Guard;
using stowage::c::OnStorage;
using stowage::c::TakeArguments;

stowage_status stowage_cuda_storage_create(int device, CUstream stream,
                                           uint64_t alignment,
                                           stowage_storage** storage) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(storage);
    STOWAGE_RETURN_IF_ERROR(stowage::c::OpenDevice(device).status());
    STOWAGE_ASSIGN_OR_RETURN(
        auto made, stowage::CudaStorage::Create(device, stream, alignment));
    *storage = new stowage_storage{made.get(), std::move(made), stream};
    return absl::OkStatus();
  });
}

stowage_status stowage_pinned_storage_create(int device, CUstream stream,
                                             uint64_t alignment,
                                             stowage_storage** storage) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(storage);
    STOWAGE_ASSIGN_OR_RETURN(
        auto made, stowage::PinnedStorage::Create(device, stream, alignment));
    *storage = new stowage_storage{nullptr, std::move(made), stream};
    return absl::OkStatus();
  });
}

stowage_status stowage_system_storage_create(uint64_t alignment,
                                             stowage_storage** storage) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(storage);
    STOWAGE_ASSIGN_OR_RETURN(auto made,
                             stowage::SystemStorage::Create(alignment));
    *storage = new stowage_storage{nullptr, std::move(made)};
    return absl::OkStatus();
  });
}

void stowage_storage_destroy(stowage_storage* storage) { delete storage; }

stowage_status stowage_storage_alignment(const stowage_storage* storage,
                                         uint64_t* alignment) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    STOWAGE_REQUIRE(alignment);
    *alignment = storage->storage->alignment();
    return absl::OkStatus();
  });
}

stowage_status stowage_alloc(stowage_storage* storage, uint64_t size,
                             stowage_handle* handle) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    STOWAGE_REQUIRE(handle);
    return OnStorage(*storage, [&](auto& self) {
      return Deliver(self.Alloc(size), *handle);
    });
  });
}

stowage_status stowage_get(stowage_storage* storage, stowage_handle handle,
                           stowage_resource* resource) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    STOWAGE_REQUIRE(resource);
    return OnStorage(*storage, [&](auto& self) -> absl::Status {
      STOWAGE_ASSIGN_OR_RETURN(const auto got, self.Get(FromC(handle)));
      const auto& [slot, generation, id] = got.binding;
      *resource = {
          got.pointer, got.offset, got.size, {slot, generation, id.value}};
      return absl::OkStatus();
    });
  });
}

stowage_status stowage_dealloc(stowage_storage* storage, uint64_t id) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    return OnStorage(*storage, [&](auto& self) { return self.Dealloc({id}); });
  });
}

stowage_status stowage_flush(stowage_storage* storage) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    return OnStorage(*storage, [](auto& self) { return self.Flush(); });
  });
}

stowage_status stowage_handle_slice(stowage_handle handle, uint64_t start,
                                    uint64_t bytes, stowage_handle* view) {
  return Guard([&] {
    STOWAGE_REQUIRE(view);
    return Deliver(FromC(handle).Slice(start, bytes), *view);
  });
}

stowage_status stowage_handle_drop_front(stowage_handle handle, uint64_t bytes,
                                         stowage_handle* view) {
  return Guard([&] {
    STOWAGE_REQUIRE(view);
    return Deliver(FromC(handle).DropFront(bytes), *view);
  });
}

stowage_status stowage_handle_drop_back(stowage_handle handle, uint64_t bytes,
                                        stowage_handle* view) {
  return Guard([&] {
    STOWAGE_REQUIRE(view);
    return Deliver(FromC(handle).DropBack(bytes), *view);
  });
}

stowage_status stowage_kernel_arguments(stowage_storage* storage,
                                        const stowage_argument* arguments,
                                        size_t count, void*** parameters) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(parameters);
    STOWAGE_RETURN_IF_ERROR(TakeArguments(storage, arguments, count));
    STOWAGE_ASSIGN_OR_RETURN(
        *parameters, storage->cuda->KernelArguments(storage->arguments));
    return absl::OkStatus();
  });
}

stowage_status stowage_launch(stowage_storage* storage, CUfunction kernel,
                              const stowage_launch_shape* shape,
                              const stowage_argument* arguments, size_t count) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(kernel);
    STOWAGE_REQUIRE(shape);
    STOWAGE_RETURN_IF_ERROR(TakeArguments(storage, arguments, count));
    const auto& [grid, block, shared_bytes] = *shape;
    return stowage::Launch(*storage->cuda, kernel,
                           {{grid[0], grid[1], grid[2]},
                            {block[0], block[1], block[2]},
                            shared_bytes},
                           storage->arguments);
  });
}
