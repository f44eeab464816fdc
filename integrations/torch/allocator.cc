// PyTorch's CUDA allocator interface on libstowage.so. The interface changes
// between releases, so stowage.torch compiles this against the installed one.

#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/torch/books.h"
#include "stowage/integrations/torch/private_pools.h"
#include "stowage/integrations/torch/segments.h"

namespace stowage::torch {
namespace {

using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::CachingAllocator::Stat;

[[noreturn]] void Unsupported(const char* feature) {
  C10_THROW_ERROR(NotImplementedError,
                  c10::str("Stowage does not support ", feature));
}

// The id of an external stream is its address. Of PyTorch's own streams, the
// default one has id 0 and the others odd ids.
bool Lasts(c10::cuda::CUDAStream stream) {
  return stream.id() == 0 || stream.id() % 2 != 0;
}

// Calls change(stat) for each statistic that the adapter keeps.
void ForEachStat(api::DeviceStats& stats, void (Stat::*change)()) {
  for (auto* figures : {&stats.allocation, &stats.allocated_bytes,
                        &stats.requested_bytes, &stats.reserved_bytes}) {
    for (Stat& stat : *figures) (stat.*change)();
  }
}

struct Checkpoint final : api::AllocatorState {
  MempoolId_t pool;
  // They name no pool, so that a checkpoint keeps no memory.
  Books::Blocks blocks;
};

class Allocator final : public api::CUDAAllocator {
 public:
  // Never destroyed: tensors may be freed at exit.
  static Allocator& Get() {
    static auto* const allocator = new Allocator;
    return *allocator;
  }

  std::string name() override { return "stowage"; }

  void init(int device_count) override {
    if (initialized()) return;
    books_.Open(device_count);
    pools_ = std::vector<std::atomic<stowage_pool*>>(device_count);
  }
  bool initialized() override { return !pools_.empty(); }

  // Tensors.

  c10::DataPtr allocate(size_t size) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    return Own(Malloc({size, stream, stream.device_index(), Lasts(stream)}),
               stream.device_index());
  }
  void* raw_alloc(size_t size) override { return raw_allocate(size); }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return Malloc({size, stream, c10::cuda::current_device()});
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* pointer) { Get().raw_delete(pointer); };
  }
  void raw_delete(void* pointer) override {
    if (pointer == nullptr) return;
    const Block block = books_.Remove(pointer);
    if (block.pool != nullptr) {
      stowage_graph_heap_free(block.pool->heap, pointer);
    } else {
      // Naming the allocating stream is only faster, and it may be gone.
      stowage_free(pointer, 0, block.device,
                   block.stream_lasts ? block.stream : nullptr);
    }
    Profile(pointer, block, -1);
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data,
                    c10::cuda::CUDAStream stream) override {
    // Memory that a tensor only wraps is its owner's to guard.
    if (!data || data.get_deleter() != raw_deleter()) return;
    const Block block = books_.Find(data.get());
    if (block.stream == stream.stream()) return;
    Check(block.pool != nullptr
              ? stowage_graph_heap_record_stream(block.pool->heap, data.get(),
                                                 stream)
              : stowage_record_stream(data.get(), block.device, stream));
  }

  void* getBaseAllocation(void* pointer, size_t* size) override {
    const Block block = books_.Find(pointer);
    if (size != nullptr) *size = Rounded(block.size);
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
    TORCH_CHECK(0 <= fraction && fraction <= 1, "the memory fraction ",
                fraction, " is not from 0 to 1");
    const auto total = static_cast<double>(getMemoryInfo(device).second);
    Check(stowage_pool_set_limit(
        Open(device), fraction == 1 ? STOWAGE_NO_LIMIT
                                    : static_cast<uint64_t>(fraction * total)));
  }
  double getMemoryFraction(DeviceIndex device) override {
    return std::min(1.0, static_cast<double>(Limit(device)) /
                             static_cast<double>(getMemoryInfo(device).second));
  }

  // The largest workspace that cuDNN may try. Free memory need not be in a row.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    const uint64_t limit = Limit(device);
    const stowage_statistics now = Statistics(device);
    const uint64_t room =
        std::min(limit, now.held_bytes + getMemoryInfo(device).first);
    const uint64_t used =
        now.live_bytes + now.pending_bytes + now.padding_bytes;
    *largest = room - std::min(room, used);
  }

  void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override {
    const std::lock_guard lock(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  // Statistics.

  api::DeviceStats getDeviceStats(DeviceIndex device) override {
    const stowage_statistics now = Statistics(device);
    api::DeviceStats copy = books_.WithStats(device, [&](auto& stats) {
      Stat& reserved = stats.reserved_bytes[0];
      const int64_t growth = now.held_bytes - reserved.current;
      growth > 0 ? reserved.increase(growth) : reserved.decrease(-growth);
      reserved.peak = now.peak_held_bytes;
      return stats;
    });
    copy.active = copy.allocation;
    copy.active_bytes = copy.allocated_bytes;
    copy.max_split_size = -1;
    return copy;
  }
  void resetPeakStats(DeviceIndex device) override {
    if (stowage_pool* pool = SlotOf(device)) {
      Check(stowage_pool_reset_peaks(pool));
    }
    books_.WithStats(
        device, [](auto& stats) { ForEachStat(stats, &Stat::reset_peak); });
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    getDeviceStats(device);
    books_.WithStats(device, [](auto& stats) {
      ForEachStat(stats, &Stat::reset_accumulated);
      stats.num_ooms = 0;
    });
  }

  // Snapshots and history.

  api::SnapshotInfo snapshot(MempoolId_t only, bool with_history) override {
    const bool all = only == MempoolId_t{};
    const auto tensors = books_.Select([](const Block&) { return true; });
    auto pools = private_.AllOpen();
    for (const auto& [pointer, block] : tensors) {
      if (block.pool != nullptr) pools.insert(block.pool);
    }
    SegmentList segments(tensors);
    for (const auto& pool : pools) {
      if (all || pool->id == only) segments.AddPrivatePool(*pool);
    }
    for (size_t device = 0; all && device < pools_.size(); ++device) {
      if (pools_[device]) segments.AddDevicePool(device, pools_[device]);
    }
    api::SnapshotInfo info{};
    info.segments = segments.Take();
    if (with_history) books_.CopyHistory(info);
    return info;
  }
  void recordHistory(bool enabled, api::CreateContextFn recorder,
                     size_t max_entries, api::RecordContext when, bool clear,
                     const std::vector<std::string>& skip_actions) override {
    books_.SetRecording(enabled, recorder, max_entries, when, clear,
                        skip_actions);
  }
  bool isHistoryEnabled() override { return books_.recording(); }
  void recordAnnotation(
      const std::vector<std::pair<std::string, std::string>>& notes) override {
    if (books_.recording()) books_.Annotate(c10::cuda::current_device(), notes);
  }
  void pushCompileContext(std::string& context) override {
    Books::compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    if (!Books::compile_contexts.empty()) Books::compile_contexts.pop_back();
  }
  void setUserMetadata(const std::string& metadata) override {
    Books::user_metadata = metadata;
  }
  std::string getUserMetadata() override { return Books::user_metadata; }

  // Private pools.

  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    if (source != nullptr) Unsupported("a MemPool with its own allocator");
    Open(device);
    private_.AddUser({device, id});
  }
  void releasePool(DeviceIndex device, MempoolId_t id) override {
    private_.RemoveUser({device, id});
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    return private_.Users({device, id});
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           PrivatePools::Filter filter) override {
    createOrIncrefPool(device, id, nullptr);
    private_.BeginRoute({device, id}, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    private_.EndRoute({device, id});
  }

  bool checkPoolLiveAllocations(
      DeviceIndex device, MempoolId_t id,
      const std::unordered_set<void*>& expected) override {
    const Books::Blocks live = BlocksOf(private_.Find({device, id}));
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(), [&](const auto& entry) {
             return expected.contains(entry.first);
           });
  }
  std::shared_ptr<api::AllocatorState> getCheckpointState(
      DeviceIndex device, MempoolId_t id) override {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = id;
    checkpoint->blocks = BlocksOf(private_.Find({device, id}));
    for (auto& [pointer, block] : checkpoint->blocks) block.pool = nullptr;
    return checkpoint;
  }
  api::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<api::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "not a checkpoint of this allocator");
    const auto pool = private_.Find({device, checkpoint->pool});
    std::vector<stowage_block> buffers;
    for (const auto& [pointer, block] : checkpoint->blocks) {
      buffers.push_back({.address = reinterpret_cast<uint64_t>(pointer),
                         .requested_size = Rounded(block.size)});
    }
    Check(
        stowage_graph_heap_restore(pool->heap, buffers.data(), buffers.size()));
    api::CheckpointDelta delta;
    for (const auto& [pointer, block] : BlocksOf(pool)) {
      books_.Remove(pointer);
      delta.ptrs_freed.push_back(pointer);
    }
    for (auto [pointer, block] : checkpoint->blocks) {
      block.pool = pool;
      books_.Add(pointer, std::move(block));
      delta.dataptrs_allocd.push_back(Own(pointer, device));
    }
    return delta;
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
  api::ShareableHandle shareIpcHandle(void*) override { Unsupported(kIpc); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override {
    Unsupported(kIpc);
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
  static constexpr char kIpc[] =
      "sharing CUDA tensors between processes; send a CPU copy instead";

  // Null until PyTorch uses the device, so that asking starts no context.
  std::atomic<stowage_pool*>& SlotOf(DeviceIndex device) {
    TORCH_CHECK(static_cast<size_t>(device) < pools_.size(), "device ",
                int{device}, " does not exist, or CUDA has not been started");
    return pools_[device];
  }

  stowage_pool* Open(DeviceIndex device) {
    stowage_pool* pool = SlotOf(device);
    if (pool != nullptr) return pool;
    // Makes the context current, which callers count on after a first tensor.
    getMemoryInfo(device);
    Check(stowage_device_pool(device, &pool));
    return pools_[device] = pool;
  }

  uint64_t Limit(DeviceIndex device) {
    uint64_t limit = 0;
    Check(stowage_pool_limit(Open(device), &limit));
    return limit;
  }

  stowage_statistics Statistics(DeviceIndex device) {
    stowage_statistics now{};
    if (stowage_pool* pool = SlotOf(device)) {
      Check(stowage_pool_statistics(pool, &now));
    }
    return now;
  }

  c10::DataPtr Own(void* pointer, DeviceIndex device) const {
    return {pointer, pointer, raw_deleter(), {c10::kCUDA, device}};
  }

  Books::Blocks BlocksOf(const std::shared_ptr<PrivatePool>& pool) {
    return books_.Select(
        [&](const Block& block) { return block.pool == pool; });
  }

  void* Malloc(Block block) {
    if (block.size == 0) return nullptr;
    Open(block.device);
    block.context = books_.Gather(api::RecordContext::STATE);
    block.pool = private_.Route(block.device, block.stream);
    const size_t size = Rounded(block.size);
    void* pointer =
        block.pool != nullptr
            ? stowage_graph_heap_malloc(block.pool->heap, size, block.stream)
            : stowage_malloc(size, block.device, block.stream);
    if (pointer == nullptr) Fail(block);
    Profile(pointer, block, +1);
    books_.Add(pointer, std::move(block));
    return pointer;
  }

  [[noreturn]] void Fail(const Block& request) {
    const stowage_error error = stowage_last_error();
    const std::string reason = error.message;
    TORCH_CHECK(
        error.kind == STOWAGE_OUT_OF_MEMORY || error.kind == STOWAGE_NEVER_FITS,
        "Stowage: ", reason);
    const auto [free, total] = getMemoryInfo(request.device);
    books_.CountOutOfMemory(request, free);
    const stowage_statistics now = Statistics(request.device);
    c10::reportOutOfMemoryToProfiler(request.size, now.live_bytes,
                                     now.held_bytes,
                                     {c10::kCUDA, request.device});
    std::unique_lock lock(observers_mutex_);
    const auto observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) {
      observer(request.device, request.size,
               std::min(total, Limit(request.device)), free);
    }
    // Libraries look for the first sentence.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ",
                             c10::CachingAllocator::format_size(request.size),
                             " on GPU ", int{request.device}, ", which has ",
                             c10::CachingAllocator::format_size(free),
                             " free. Stowage: ", reason, "."));
  }

  void Profile(void* pointer, const Block& block, int64_t sign) {
    if (!c10::memoryProfilingEnabled()) return;
    const stowage_statistics now = Statistics(block.device);
    c10::reportMemoryUsageToProfiler(pointer, sign * Rounded(block.size),
                                     now.live_bytes, now.held_bytes,
                                     {c10::kCUDA, block.device});
  }

  // By device.
  std::vector<std::atomic<stowage_pool*>> pools_;
  Books books_;
  PrivatePools private_;
  std::mutex observers_mutex_;
  std::vector<api::OutOfMemoryObserver> observers_;
};

}  // namespace
}  // namespace stowage::torch

// False, with nothing changed, if another allocator has already started.
extern "C" C10_EXPORT bool stowage_torch_install() {
  using stowage::torch::Allocator;
  auto& current = stowage::torch::api::allocator;
  if (current == &Allocator::Get()) return true;
  if (current.load()->initialized()) return false;
  current = &Allocator::Get();
  // torch.accelerator looks here.
  c10::SetAllocator(c10::kCUDA, &Allocator::Get());
  return true;
}
