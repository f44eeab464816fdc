// Kernels, copies and memsets.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/kernel.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

CUresult QueueCopy(CUdeviceptr to, CUdeviceptr from, uint64_t size,
                   CUstream stream) {
  return Submit(stream, [=](const Attempt& attempt) {
    state().memory.Copy(attempt, kAllDevices, to, from, size);
    return true;
  });
}

CUresult QueueWrite(CUdeviceptr to, uint64_t size, const Bytes& bytes,
                    CUstream stream) {
  return Submit(stream, [=](const Attempt& attempt) {
    state().memory.Write(attempt, kAllDevices, to, size, bytes);
    return true;
  });
}

// A copy reaches plain memory on any device, but other kinds only where its
// stream's device has been given access.
CUresult QueueDeviceCopy(CUdeviceptr to, CUdeviceptr from, uint64_t size,
                         CUstream handle) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  if (state().memory.IsClosedTo(stream->device(), to) ||
      state().memory.IsClosedTo(stream->device(), from)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return QueueCopy(to, from, size, handle);
}

// A copy that starts in pinned memory must end in the same registration.
CUresult CheckHostEnd(const void* start, uint64_t size) {
  const AddressSpace& memory = state().memory;
  return memory.IsPinned(start) && !memory.IsPinned(start, size)
             ? CUDA_ERROR_INVALID_VALUE
             : CUDA_SUCCESS;
}

}  // namespace

void KernelScope::Write(CUdeviceptr address, uint64_t size,
                        const Bytes& bytes) const {
  state().memory.Write(attempt_, MaskOf(attempt_.device), address, size, bytes);
}

void KernelScope::Copy(CUdeviceptr to, CUdeviceptr from, uint64_t size) const {
  state().memory.Copy(attempt_, MaskOf(attempt_.device), to, from, size);
}

uint64_t KernelScope::CountDifferent(CUdeviceptr address, uint64_t size,
                                     const Bytes& expected) const {
  uint64_t count = 0;
  state().memory.Read(attempt_, MaskOf(attempt_.device), address, size,
                      [&](uint64_t at, uint64_t length, const Bytes& bytes) {
                        count +=
                            bytes.CountDifferent(expected.Skip(at), length);
                      });
  return count;
}

void KernelScope::Trap() { state().scheduler.Fault(); }

void DefineKernel(const std::string& name, int parameter_count,
                  KernelBody body) {
  const std::lock_guard lock(state().mutex);
  state().kernels[name] = {parameter_count, body};
}

CUresult calls::ModuleLoadData(CUmodule* handle, const void* /*image*/) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  *handle =
      state().modules.Add(std::make_shared<Module>(Module{.device = device}));
  return CUDA_SUCCESS;
}

CUresult calls::ModuleUnload(CUmodule handle) {
  const std::shared_ptr<Module> loaded = state().modules.Remove(handle);
  if (loaded == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  for (const auto& [name, function] : loaded->functions) {
    state().functions.Remove(function);
  }
  return CUDA_SUCCESS;
}

CUresult calls::ModuleGetFunction(CUfunction* function, CUmodule handle,
                                  const char* name) {
  const std::shared_ptr<Module> loaded = state().modules.Find(handle);
  if (loaded == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const auto kernel = state().kernels.find(name);
  if (kernel == state().kernels.end()) return CUDA_ERROR_NOT_FOUND;
  CUfunction& known = loaded->functions[name];
  if (known == nullptr) {
    known = state().functions.Add(
        std::make_shared<Function>(Function{loaded->device, kernel->second}));
  }
  *function = known;
  return CUDA_SUCCESS;
}

CUresult calls::LaunchKernel(CUfunction handle, unsigned int grid_x,
                             unsigned int grid_y, unsigned int grid_z,
                             unsigned int block_x, unsigned int block_y,
                             unsigned int block_z, unsigned int /*shared*/,
                             CUstream stream_handle, void** parameters,
                             void** /*extra*/) {
  constexpr uint64_t kMostThreads = 1024;
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  const std::shared_ptr<Function> function = state().functions.Find(handle);
  int current = stream->device();
  CurrentDevice(current);  // Having none is fine; having another is not.
  if (function == nullptr || function->device != stream->device() ||
      function->device != current) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  const uint64_t threads = uint64_t{block_x} * block_y * block_z;
  if (grid_x == 0 || grid_y == 0 || grid_z == 0 || threads == 0 ||
      threads > kMostThreads) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  KernelArguments arguments = {};
  for (int i = 0; i < function->kernel.parameter_count; ++i) {
    std::memcpy(&arguments.at(i), parameters[i], sizeof(uint64_t));
  }
  return Submit(stream, [body = function->kernel.body,
                         arguments](const Attempt& attempt) {
    return body(KernelScope(attempt), arguments);
  });
}

CUresult calls::MemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size,
                                CUstream stream) {
  STOWAGE_FAKE_TRY(CheckHostEnd(from, size));
  // Pageable memory is staged before the call returns.
  return state().memory.IsPinned(from)
             ? QueueCopy(to, AddressOf(from), size, stream)
             : QueueWrite(to, size, Bytes::CopyOf(from, size), stream);
}

CUresult calls::MemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size,
                                CUstream handle) {
  STOWAGE_FAKE_TRY(CheckHostEnd(to, size));
  if (state().memory.IsPinned(to)) {
    return QueueCopy(AddressOf(to), from, size, handle);
  }
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  STOWAGE_FAKE_TRY(Submit(stream, [=](const Attempt& attempt) {
    state().memory.Read(attempt, kAllDevices, from, size,
                        [=](uint64_t at, uint64_t length, const Bytes& bytes) {
                          bytes.CopyTo(static_cast<char*>(to) + at, length);
                        });
    return true;
  }));
  // A copy to pageable memory has finished when the call returns.
  return stream->capture ? CUDA_SUCCESS : HostWait({EndOf(stream->queue)});
}

CUresult calls::MemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                                CUstream stream) {
  return QueueDeviceCopy(to, from, size, stream);
}

CUresult calls::MemcpyPeerAsync(CUdeviceptr to, CUcontext to_context,
                                CUdeviceptr from, CUcontext from_context,
                                size_t size, CUstream stream) {
  if (!DeviceOf(to_context) || !DeviceOf(from_context))
    return CUDA_ERROR_INVALID_CONTEXT;
  return QueueCopy(to, from, size, stream);
}

CUresult calls::Memcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  const size_t width = copy->WidthInBytes;
  if (copy->srcPitch < width || copy->dstPitch < width) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t row = 0; row < copy->Height; ++row) {
    const size_t to = row * copy->dstPitch;
    const size_t from = row * copy->srcPitch;
    if (copy->srcMemoryType == CU_MEMORYTYPE_HOST) {
      STOWAGE_FAKE_TRY(MemcpyHtoDAsync(
          copy->dstDevice + to, static_cast<const char*>(copy->srcHost) + from,
          width, stream));
    } else if (copy->dstMemoryType == CU_MEMORYTYPE_HOST) {
      STOWAGE_FAKE_TRY(MemcpyDtoHAsync(static_cast<char*>(copy->dstHost) + to,
                                       copy->srcDevice + from, width, stream));
    } else {
      STOWAGE_FAKE_TRY(QueueDeviceCopy(copy->dstDevice + to,
                                       copy->srcDevice + from, width, stream));
    }
  }
  return CUDA_SUCCESS;
}

CUresult calls::MemsetD8Async(CUdeviceptr to, unsigned char value, size_t count,
                              CUstream stream) {
  return QueueWrite(to, count, Bytes::Repeating(value * 0x01010101U), stream);
}

}  // namespace stowage::fake
