#include "stowage/tests/fake_driver/fake_driver.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

enum class Needs : uint8_t {
  kNothing,
  kRunningDriver,
  kHealthyContext,  // Also reports a sticky error.
};

constexpr Needs NeedsOf(std::string_view call) {
  if (call == "Init" || call == "DriverGetVersion" ||
      call.starts_with("GetError")) {
    return Needs::kNothing;
  }
  if (call.starts_with("Device") || call.starts_with("Thread") ||
      call.ends_with("Current")) {
    return Needs::kRunningDriver;
  }
  return Needs::kHealthyContext;
}

// What every call does before its own work.
template <auto kCall, Needs kNeeds, typename... Arguments>
CUresult Enter(Arguments... arguments) {
  // The mutex may have been held at the fork.
  if (InForkedChild()) return CUDA_ERROR_NOT_INITIALIZED;
  if (CallbackThread::IsCurrent()) {
    return Misuse(
        CUDA_ERROR_NOT_PERMITTED,
        "a stream callback or a user object's destructor called CUDA");
  }
  const std::lock_guard lock(state().mutex);
  if (kNeeds != Needs::kNothing) {
    if (!state().initialized) return CUDA_ERROR_NOT_INITIALIZED;
    if (state().exiting) return CUDA_ERROR_DEINITIALIZED;
  }
  if (kNeeds == Needs::kHealthyContext) STOWAGE_FAKE_TRY(StickyError());
  return kCall(arguments...);
}

}  // namespace

CUresult GetProcAddress(const char* symbol, void** function, int version,
                        cuuint64_t /*flags*/,
                        CUdriverProcAddressQueryResult* found) {
  *function = nullptr;
#define STOWAGE_OFFER(name, pinned)                                            \
  if (std::string_view(symbol) == "cu" #name && version == (pinned)) {         \
    const PFN_cu##name##_v##pinned entry = Enter<calls::name, NeedsOf(#name)>; \
    *function = reinterpret_cast<void*>(entry);                                \
  }
  STOWAGE_DRIVER_SYMBOLS(STOWAGE_OFFER)
#undef STOWAGE_OFFER
  if (found != nullptr) {
    *found = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                  : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

void Seed(uint64_t seed) {
  const std::lock_guard lock(state().mutex);
  state().scheduler.Seed(seed);
}

void SetCardSize(int device, uint64_t bytes) {
  const std::lock_guard lock(state().mutex);
  state().cards.at(device).total = bytes;
}

uint64_t PhysicalBytes(int device) {
  const std::lock_guard lock(state().mutex);
  return state().cards.at(device).used;
}

uint64_t MappingCount() {
  const std::lock_guard lock(state().mutex);
  return absl::c_count_if(state().memory.regions(), [](const auto& entry) {
    return entry.second.kind == Region::Kind::kMapping;
  });
}

void SetStalled(CUstream handle, bool stalled) {
  const std::lock_guard lock(state().mutex);
  std::shared_ptr<Stream> stream;
  if (FindStream(handle, stream) == CUDA_SUCCESS) {
    stream->queue->stalled = stalled;
  } else {
    RecordViolation("SetStalled did not find its stream");
  }
}

void LetTimePass(int turns) {
  const std::lock_guard lock(state().mutex);
  for (int turn = 0; turn < turns; ++turn) state().scheduler.TakeTurn();
}

void DeferDestructors(bool deferred) {
  const std::lock_guard lock(state().mutex);
  state().destructors_deferred = deferred;
}

void FinishCallbacks() {
  {
    const std::lock_guard lock(state().mutex);
    for (auto& destructor : std::exchange(state().deferred_destructors, {})) {
      state().callback_thread.Post(std::move(destructor));
    }
  }
  state().callback_thread.Drain();
}

void FinishAllWork() {
  {
    const std::lock_guard lock(state().mutex);
    HostWait(state().scheduler.UnfinishedWork());
  }
  FinishCallbacks();
}

}  // namespace stowage::fake
