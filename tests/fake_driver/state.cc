#include "stowage/tests/fake_driver/state.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "stowage/tests/fake_driver/capture.h"

namespace stowage::fake {
namespace {

// Only their addresses matter.
std::array<uint64_t, kDeviceCount> contexts;

// The legacy stream and the blocking streams of its context wait for each
// other.
void OrderWithLegacyStream(const Stream& stream) {
  Scheduler& scheduler = state().scheduler;
  if (stream.is_legacy) {
    for (Point& end : scheduler.UnfinishedWork(stream.device())) {
      if (end.queue->syncs_with_legacy) {
        scheduler.Enqueue(stream.queue, nullptr, std::move(end));
      }
    }
  } else if (stream.queue->syncs_with_legacy) {
    const std::shared_ptr<Stream>& legacy =
        state().legacy_streams[stream.device()];
    if (legacy != nullptr && !legacy->queue->pending.empty()) {
      scheduler.Enqueue(stream.queue, nullptr, EndOf(legacy->queue));
    }
  }
}

}  // namespace

State::State() { cards.fill({.total = kDefaultCardSize}); }

State& state() {
  static State* const state = new State;
  return *state;
}

ThreadState& ThisThread() {
  static constinit std::atomic<uint64_t> threads = 0;
  constinit thread_local ThreadState thread;
  if (thread.id == 0) thread.id = ++threads;
  return thread;
}

CUresult Misuse(CUresult result, std::string description) {
  RecordViolation(std::move(description));
  return result;
}

CUresult ChangeAccess(absl::Span<const CUmemAccessDesc> changes,
                      DeviceMask& access) {
  for (const auto& [location, flags] : changes) {
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !IsDevice(location.id)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    access &= ~MaskOf(location.id);
    if (flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
      access |= MaskOf(location.id);
    }
  }
  return CUDA_SUCCESS;
}

CUcontext ContextOf(int device) {
  return reinterpret_cast<CUcontext>(&contexts[device]);
}

std::optional<int> DeviceOf(CUcontext context) {
  for (int device = 0; device < kDeviceCount; ++device) {
    if (context == ContextOf(device)) return device;
  }
  return std::nullopt;
}

CUresult CurrentDevice(int& device) {
  CUcontext context = nullptr;
  calls::CtxGetCurrent(&context);
  const std::optional<int> found = DeviceOf(context);
  if (!found) return CUDA_ERROR_INVALID_CONTEXT;
  device = *found;
  return CUDA_SUCCESS;
}

std::shared_ptr<Stream> NewStream(int device, bool syncs_with_legacy) {
  auto stream = std::make_shared<Stream>();
  stream->id = state().scheduler.Now();
  stream->queue = std::make_shared<Queue>();
  stream->queue->device = device;
  stream->queue->syncs_with_legacy = syncs_with_legacy;
  return stream;
}

CUresult FindStream(CUstream handle, std::shared_ptr<Stream>& stream) {
  const bool is_legacy = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (!is_legacy && handle != CU_STREAM_PER_THREAD) {
    stream = state().streams.Find(handle);
    return stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  std::shared_ptr<Stream>& slot =
      is_legacy ? state().legacy_streams[device]
                : state().thread_streams[{ThisThread().id, device}];
  if (slot == nullptr) {
    slot = NewStream(device, /*syncs_with_legacy=*/!is_legacy);
    slot->is_legacy = is_legacy;
  }
  stream = slot;
  return CUDA_SUCCESS;
}

CUresult Submit(const std::shared_ptr<Stream>& stream, Work work, Point after,
                bool survives_fault) {
  if (stream->capture) return AddNode(*stream, {.work = std::move(work)});
  STOWAGE_FAKE_TRY(CheckLegacyUse(*stream));
  OrderWithLegacyStream(*stream);
  state().scheduler.Enqueue(stream->queue, std::move(work), std::move(after),
                            survives_fault);
  return CUDA_SUCCESS;
}

CUresult Submit(CUstream handle, Work work) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(handle, stream));
  return Submit(stream, std::move(work));
}

CUresult StickyError() {
  return state().scheduler.faulted() ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUresult HostWait(const std::vector<Point>& points) {
  for (const Point& point : points) state().scheduler.WaitFor(point);
  for (const auto& [key, pool] : state().pools) {
    pool->TrimTo(pool->release_threshold);
  }
  return StickyError();
}

}  // namespace stowage::fake
