// Allocation and freeing, and everyone in PyTorch who wants to hear of them.

#ifndef STOWAGE_INTEGRATIONS_TORCH_TENSOR_MEMORY_H_
#define STOWAGE_INTEGRATIONS_TORCH_TENSOR_MEMORY_H_

#include <c10/core/impl/GPUTrace.h>

#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/books.h"
#include "stowage/integrations/torch/device_pools.h"
#include "stowage/integrations/torch/history.h"
#include "stowage/integrations/torch/placements.h"
#include "stowage/integrations/torch/private_pools.h"

namespace stowage::torch {

// The adapter's state. Thread-safe.
class TensorMemory {
 public:
  // Never destroyed: tensors may be freed at exit.
  static TensorMemory& Get() {
    static auto* const memory = new TensorMemory;
    return *memory;
  }

  static void Delete(void* pointer) { Get().Free(pointer); }
  static c10::DataPtr Own(void* pointer, DeviceIndex device) {
    return {pointer, pointer, Delete, {c10::kCUDA, device}};
  }
  // False for memory that a tensor only wraps.
  static bool Owns(const c10::DataPtr& data) {
    return data && data.get_deleter() == Delete;
  }

  // From the private pool or the placement that is in force, if one is.
  void* Malloc(Block block) {
    if (block.size == 0) return nullptr;
    block.pool = private_pools.Route(block.device, block.stream);
    const stowage_placement* placement =
        block.pool != nullptr ? nullptr : Placements::Current(block.device);
    return Malloc(std::move(block), placement);
  }

  // `placement` may be null.
  void* Malloc(Block&& block, const stowage_placement* placement) {
    device_pools.Open(block.device);
    block.context = history.Gather(api::RecordContext::STATE);
    block.captures_before = private_pools.captures_ended();
    void* const pointer = Take(block, placement);
    if (pointer == nullptr) Fail(block);
    const size_t size = block.size;
    const DeviceIndex device = block.device;
    Enter(pointer, std::move(block));
    Announce(pointer, size, device, /*allocated=*/true);
    return pointer;
  }

  void Free(void* pointer) {
    if (pointer == nullptr) return;
    const Block block = Strike(pointer);
    // Before another thread can be given the address.
    Announce(pointer, block.size, block.device, /*allocated=*/false);
    if (C10_UNLIKELY(block.awaited_devices.any())) AwaitDevices(block);
    if (block.pool != nullptr) {
      stowage_graph_heap_free(block.pool->heap, pointer);
    } else {
      // Naming the allocating stream is only faster, and it may be gone.
      stowage_free(pointer, 0, block.device,
                   block.stream_lasts ? block.stream : nullptr);
    }
  }

  void RecordStream(void* pointer, c10::cuda::CUDAStream user) {
    const Block block = books.Find(pointer);
    cudaStream_t stream = user.stream();
    if (block.stream == stream) return;
    if (stream == nullptr && user.device_index() != block.device) {
      // The pool would take this handle for its own device's default stream.
      books.AwaitDeviceAtFree(pointer, user.device_index());
    } else if (block.pool != nullptr) {
      Check(
          stowage_graph_heap_record_stream(block.pool->heap, pointer, stream));
    } else {
      Check(stowage_record_stream(pointer, block.device, stream));
    }
  }

  // What Stowage is asked for. Rounding would hide small overruns from the
  // checked mode, and would lengthen the storage that another process receives.
  size_t AllocatedSize(const Block& block) const {
    const bool is_exact = block.pool == nullptr &&
                          (device_pools.checked() || block.share_id != 0);
    return is_exact ? block.size : Rounded(block.size);
  }

  // These change only the books and the history.
  void Enter(void* pointer, Block&& block) {
    history.Allocated(pointer, block);
    books.Add(pointer, std::move(block));
  }
  Block Strike(void* pointer) {
    Block block = books.Remove(pointer);
    history.Freed(pointer, block);
    return block;
  }

  void AddObserver(api::OutOfMemoryObserver observer) {
    const std::lock_guard lock(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  DevicePools device_pools;
  PrivatePools private_pools;
  Books books;
  History history;

 private:
  void* Take(Block& block, const stowage_placement* placement) {
    if (block.pool != nullptr) {
      block.sleeps = block.pool->sleeps;
      return stowage_graph_heap_malloc(block.pool->heap, AllocatedSize(block),
                                       block.stream);
    }
    if (C10_LIKELY(placement == nullptr)) {
      return stowage_malloc(AllocatedSize(block), block.device, block.stream);
    }
    block.sleeps = placement->group != nullptr;
    if (placement->shareable != 0) block.share_id = ++last_share_id_;
    return stowage_malloc_placed(AllocatedSize(block), block.device,
                                 block.stream, placement);
  }

  // A device that cannot be waited for has failed, and runs no more work.
  void AwaitDevices(const Block& block) const {
    for (DeviceIndex device = 0; device < device_pools.count(); ++device) {
      if (block.awaited_devices[device]) stowage_device_wait(device);
    }
  }

  // Tells the profiler and the CUDA sanitizer, if they are on, of a change that
  // is in the books.
  void Announce(void* pointer, size_t size, DeviceIndex device,
                bool allocated) {
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) {
      const auto address = reinterpret_cast<uintptr_t>(pointer);
      allocated ? (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address)
                : (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
    if (!c10::memoryProfilingEnabled()) return;
    const auto bytes = static_cast<int64_t>(Rounded(size));
    c10::reportMemoryUsageToProfiler(
        pointer, allocated ? bytes : -bytes, books.AllocatedBytes(device),
        device_pools.Statistics(device).held_bytes, {c10::kCUDA, device});
  }

  [[noreturn]] void Fail(const Block& request) {
    const stowage_error error = stowage_last_error();
    const std::string reason = error.message;
    TORCH_CHECK(
        error.kind == STOWAGE_OUT_OF_MEMORY || error.kind == STOWAGE_NEVER_FITS,
        "Stowage: ", reason);
    const DeviceIndex device = request.device;
    const size_t free = DeviceMemory(device).free;
    books.CountOutOfMemory(device);
    history.Failed(request, free);
    c10::reportOutOfMemoryToProfiler(request.size, books.AllocatedBytes(device),
                                     device_pools.Statistics(device).held_bytes,
                                     {c10::kCUDA, device});
    std::unique_lock lock(observers_mutex_);
    const auto observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) {
      observer(device, request.size, device_pools.Limit(device), free);
    }
    // Libraries look for the first sentence.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ",
                             c10::CachingAllocator::format_size(request.size),
                             " on GPU ", int{device}, ", which has ",
                             c10::CachingAllocator::format_size(free),
                             " free. Stowage: ", reason, "."));
  }

  std::atomic<uint64_t> last_share_id_{0};
  std::mutex observers_mutex_;
  std::vector<api::OutOfMemoryObserver> observers_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_TENSOR_MEMORY_H_
