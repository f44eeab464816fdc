// PyTorch's CUDA allocator interface, as calls on the adapter's other parts.

#ifndef STOWAGE_INTEGRATIONS_TORCH_ALLOCATOR_H_
#define STOWAGE_INTEGRATIONS_TORCH_ALLOCATOR_H_

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/checkpoints.h"
#include "stowage/integrations/torch/segments.h"
#include "stowage/integrations/torch/tensor_memory.h"

namespace stowage::torch {

class Allocator final : public api::CUDAAllocator {
 public:
  explicit Allocator(api::CUDAAllocator& displaced) : displaced_(displaced) {}

  std::string name() override { return "stowage"; }

  void init(int device_count) override {
    if (initialized()) return;
    memory_.books.Open(device_count);
    memory_.history.Open(device_count);
    devices_.SetCount(device_count);
  }
  bool initialized() override { return devices_.count() > 0; }

  // Tensors.

  c10::DataPtr allocate(size_t size) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    return TensorMemory::Own(memory_.Malloc(Block::On(stream, size)),
                             stream.device_index());
  }
  void* raw_alloc(size_t size) override { return raw_allocate(size); }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    // Only of the current stream can it be told whether it lasts.
    const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
    return memory_.Malloc(stream == current.stream()
                              ? Block::On(current, size)
                              : Block{size, stream, current.device_index()});
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return TensorMemory::Delete;
  }
  void raw_delete(void* pointer) override { memory_.Free(pointer); }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data,
                    c10::cuda::CUDAStream stream) override {
    if (TensorMemory::Owns(data)) memory_.RecordStream(data.get(), stream);
  }

  void* getBaseAllocation(void* pointer, size_t* size) override {
    const Block block = memory_.books.Find(pointer);
    if (size != nullptr) *size = memory_.AllocatedSize(block);
    return pointer;
  }

  // Copies.

  void copy_data(void* to, const void* from, size_t size) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from,
                          int from_device, size_t size, cudaStream_t stream,
                          bool has_peer_access) override {
    return has_peer_access || to_device == from_device
               ? cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice,
                                 stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, size,
                                     stream);
  }
  void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override {
    Check(stowage_enable_peer_access(owner, user));
    // Also for memory that is not the pool's.
    const c10::cuda::CUDAGuard guard(user);
    const cudaError_t result = cudaDeviceEnablePeerAccess(owner, 0);
    if (result == cudaErrorPeerAccessAlreadyEnabled) {
      C10_CUDA_CLEAR_ERROR();
    } else {
      C10_CUDA_CHECK(result);
    }
  }

  // The pool.

  void emptyCache(MempoolId_t /*pool*/) override {
    // A capture may be under way. PyTorch's allocator keeps its cache then too.
    if (private_.routing()) return;
    stowage_clear_error();
    stowage_empty_cache();
    Check(stowage_last_error().kind);
  }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    devices_.SetFraction(device, fraction);
  }
  double getMemoryFraction(DeviceIndex device) override {
    return devices_.Fraction(device);
  }
  // The largest workspace that cuDNN may try.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    *largest = devices_.Room(device);
  }
  void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override {
    memory_.AddObserver(std::move(observer));
  }

  // Statistics.

  api::DeviceStats getDeviceStats(DeviceIndex device) override {
    return memory_.books.Stats(device, devices_.Statistics(device));
  }
  void resetPeakStats(DeviceIndex device) override {
    if (stowage_pool* pool = devices_.Find(device)) {
      Check(stowage_pool_reset_peaks(pool));
    }
    memory_.books.ResetPeaks(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    // Takes in the pool's growth so far.
    getDeviceStats(device);
    memory_.books.ResetTotals(device);
  }

  // Snapshots and history.

  api::SnapshotInfo snapshot(MempoolId_t only, bool with_history) override {
    api::SnapshotInfo info{};
    info.segments = ListSegments(memory_, only);
    if (with_history) memory_.history.CopyTo(info);
    return info;
  }
  void recordHistory(bool enabled, api::CreateContextFn recorder,
                     size_t max_entries, api::RecordContext when, bool clear,
                     const std::vector<std::string>& skip_actions) override {
    memory_.history.Configure(enabled, recorder, max_entries, when, clear,
                              skip_actions);
  }
  bool isHistoryEnabled() override { return memory_.history.recording(); }
  void recordAnnotation(const History::Notes& notes) override {
    memory_.history.Annotate(notes);
  }
  void pushCompileContext(std::string& context) override {
    History::compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    auto& contexts = History::compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }
  void setUserMetadata(const std::string& metadata) override {
    History::user_metadata = metadata;
  }
  std::string getUserMetadata() override { return History::user_metadata; }

  // Private pools.

  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    if (source != nullptr) Unsupported("a MemPool with its own allocator");
    devices_.Open(device);
    const stowage_placement* placement = Placements::Current(device);
    private_.AddUser({device, id}, placement ? placement->group : nullptr);
  }
  void releasePool(DeviceIndex device, MempoolId_t id) override {
    private_.RemoveUser({device, id});
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    return private_.Users({device, id});
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           PrivatePools::Filter filter) override {
    // Every route takes this thread's present stream, but that of a capture
    // only once the capture has begun.
    const bool is_capture = !filter(c10::cuda::getCurrentCUDAStream(device)) ||
                            c10::cuda::currentStreamCaptureStatusMayInitCtx() !=
                                c10::cuda::CaptureStatus::None;
    createOrIncrefPool(device, id, nullptr);
    private_.BeginRoute({device, id}, std::move(filter), is_capture);
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    private_.EndRoute({device, id});
  }

  bool checkPoolLiveAllocations(
      DeviceIndex device, MempoolId_t id,
      const std::unordered_set<void*>& expected) override {
    return Checkpoint(memory_, device, id).HasExactly(expected);
  }
  std::shared_ptr<api::AllocatorState> getCheckpointState(
      DeviceIndex device, MempoolId_t id) override {
    return std::make_shared<Checkpoint>(memory_, device, id);
  }
  api::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<api::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "not a checkpoint of this allocator");
    return checkpoint->Restore(memory_, device);
  }

  // Other processes. stowage.torch sends tensors by another way than this.

  api::ShareableHandle shareIpcHandle(void* /*pointer*/) override {
    Unsupported("CUDA IPC handles; send the tensor by torch.multiprocessing");
  }
  // Only a process on PyTorch's own allocator sends such a handle.
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    std::call_once(displaced_started_,
                   [&] { displaced_.init(devices_.count()); });
    return displaced_.getIpcDevPtr(std::move(handle));
  }

  // What only PyTorch's own allocator has.

  bool isEnabled() const override { return true; }
  void enable(bool enabled) override {
    if (!enabled) Unsupported("turning caching off");
  }
  void setUseOnOOM(DeviceIndex, MempoolId_t, bool use) override {
    if (use) Unsupported("MemPool(use_on_oom=True)");
  }
  void setNoSplit(DeviceIndex, MempoolId_t) override {
    Unsupported("MemPool(no_split=True)");
  }
  std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(
      DeviceIndex) override {
    return {};
  }
  void attachAllocatorTraceTracker(api::AllocatorTraceTracker) override {
    Unsupported(
        "allocator trace trackers, by which NCCL registers whole segments "
        "(TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, register_mem_pool)");
  }

  // These override methods that only later releases have.
  // NOLINTBEGIN(modernize-use-override,performance-unnecessary-value-param)
  bool supportsUserMetadata() { return true; }
  void attachOomRejectionObserver(
      std::function<void(int64_t, size_t, size_t, size_t)>) {
    Unsupported("observers of rejected allocations");
  }
  // NOLINTEND(modernize-use-override,performance-unnecessary-value-param)

 private:
  [[noreturn]] static void Unsupported(const char* feature) {
    C10_THROW_ERROR(NotImplementedError,
                    c10::str("Stowage does not support ", feature));
  }

  TensorMemory& memory_ = TensorMemory::Get();
  DevicePools& devices_ = memory_.device_pools;
  PrivatePools& private_ = memory_.private_pools;
  api::CUDAAllocator& displaced_;
  std::once_flag displaced_started_;
};

}  // namespace stowage::torch

#endif  // STOWAGE_INTEGRATIONS_TORCH_ALLOCATOR_H_
