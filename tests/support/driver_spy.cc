#include "stowage/tests/support/driver_spy.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <ostream>
#include <string_view>
#include <tuple>
#include <utility>

#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/driver.h"

namespace stowage::test {
namespace {

using enum DriverCall;

constexpr std::array kNames = {
#define STOWAGE_NAME(name, version) "cu" #name,
    STOWAGE_DRIVER_SYMBOLS(STOWAGE_NAME)
#undef STOWAGE_NAME
};

// Relaxed, so that counting orders no threads and hides no race from TSan.
class Counter {
 public:
  void Add(int64_t amount) {
    value_.fetch_add(amount, std::memory_order_relaxed);
  }
  int64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

struct Record {
  void* target = nullptr;
  Counter calls;
  // The sum over successful calls of their size in bytes if they have one, or
  // else of 1.
  Counter amount;
  // Owned, or null.
  std::function<void()>* action = nullptr;
};

struct Failure {
  int64_t calls_left = 0;
  CUresult error = CUDA_SUCCESS;
  std::optional<DriverCall> only;
  std::optional<DriverCall> victim;
};

constinit DriverEntryPoint target_entry_point = nullptr;
constinit std::array<Record, kNames.size()> records;
constinit std::atomic<bool> virtual_memory_hidden = false;
constinit std::atomic<bool> failure_armed = false;
constinit std::mutex failure_mutex;
constinit Failure failure;

Record& RecordOf(DriverCall call) { return records[static_cast<size_t>(call)]; }

int64_t Balance(DriverCall take, DriverCall give_back) {
  return RecordOf(take).amount.value() - RecordOf(give_back).amount.value();
}

CUresult InjectedError(DriverCall call) {
  if (virtual_memory_hidden &&
      (call == kMemGetAllocationGranularity || call == kMemAddressReserve ||
       call == kMemCreate)) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!failure_armed || call == kGetErrorName || call == kGetErrorString ||
      call == kCtxPopCurrent || call == kThreadExchangeStreamCaptureMode) {
    return CUDA_SUCCESS;
  }
  const std::lock_guard lock(failure_mutex);
  if (failure.only.value_or(call) != call || --failure.calls_left != 0) {
    return CUDA_SUCCESS;
  }
  failure_armed = false;
  failure.victim = call;
  return failure.error;
}

template <DriverCall kCall, typename... Arguments>
int64_t AmountOf(const std::tuple<Arguments...>& arguments) {
  if constexpr (kCall == kMemAddressReserve || kCall == kMemAddressFree ||
                kCall == kMemMap || kCall == kMemUnmap) {
    return static_cast<int64_t>(std::get<1>(arguments));
  } else if constexpr (kCall == kMemAllocFromPoolAsync) {
    return *std::get<0>(arguments) != 0 ? 1 : 0;
  } else if constexpr (kCall == kMemFreeAsync || kCall == kMemFree) {
    return std::get<0>(arguments) != 0 ? 1 : 0;
  } else {
    return 1;
  }
}

template <DriverCall kCall, typename... Arguments>
CUresult Intercept(Arguments... arguments) {
  Record& record = RecordOf(kCall);
  record.calls.Add(1);
  if (record.action != nullptr) {
    const std::unique_ptr<std::function<void()>> action(
        std::exchange(record.action, nullptr));
    (*action)();
  }
  CUresult result = InjectedError(kCall);
  if (result != CUDA_SUCCESS) return result;
  result =
      reinterpret_cast<CUresult (*)(Arguments...)>(record.target)(arguments...);
  if (result != CUDA_SUCCESS) return result;
  record.amount.Add(AmountOf<kCall>(std::tuple(arguments...)));
  if constexpr (kCall == kDeviceGetAttribute) {
    const auto [value, attribute, device] = std::tuple(arguments...);
    if (virtual_memory_hidden &&
        attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) {
      *value = 0;
    }
  }
  return CUDA_SUCCESS;
}

CUresult SpyingGetProcAddress(const char* symbol, void** function, int version,
                              cuuint64_t flags,
                              CUdriverProcAddressQueryResult* found) {
  const CUresult result =
      target_entry_point(symbol, function, version, flags, found);
  if (result != CUDA_SUCCESS || *function == nullptr) return result;
#define STOWAGE_INTERPOSE(name, pinned)                         \
  if (std::string_view(symbol) == "cu" #name) {                 \
    const PFN_cu##name##_v##pinned spy = Intercept<k##name>;    \
    RecordOf(k##name).target =                                  \
        std::exchange(*function, reinterpret_cast<void*>(spy)); \
  }
  STOWAGE_DRIVER_SYMBOLS(STOWAGE_INTERPOSE)
#undef STOWAGE_INTERPOSE
  return CUDA_SUCCESS;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DriverCall call) {
  return out << kNames[static_cast<size_t>(call)];
}

int64_t CallCount() {
  int64_t count = 0;
  for (const Record& record : records) count += record.calls.value();
  return count;
}

int64_t CallCount(DriverCall call) { return RecordOf(call).calls.value(); }

int64_t HostWaitCount() {
  return CallCount(kCtxSynchronize) + CallCount(kStreamSynchronize) +
         CallCount(kEventSynchronize) + CallCount(kMemFree) +
         CallCount(kMemFreeHost) + CallCount(kMemHostUnregister);
}

std::ostream& operator<<(std::ostream& out, const DriverUsage& usage) {
  return out << "{reserved_bytes " << usage.reserved_bytes << ", mapped_bytes "
             << usage.mapped_bytes << ", memory_handles "
             << usage.memory_handles << ", pools " << usage.pools
             << ", pool_allocations " << usage.pool_allocations
             << ", plain_allocations " << usage.plain_allocations
             << ", pinned_allocations " << usage.pinned_allocations
             << ", streams " << usage.streams << ", events " << usage.events
             << "}";
}

DriverUsage CurrentUsage() {
  // Each keeps a pinned byte for good. No test uses a third device.
  const int contexts =
      (Context::Exists(0) ? 1 : 0) + (Context::Exists(1) ? 1 : 0);
  return {
      .reserved_bytes = Balance(kMemAddressReserve, kMemAddressFree),
      .mapped_bytes = Balance(kMemMap, kMemUnmap),
      .memory_handles = Balance(kMemCreate, kMemRelease) +
                        RecordOf(kMemImportFromShareableHandle).amount.value(),
      .pools = Balance(kMemPoolCreate, kMemPoolDestroy),
      .pool_allocations = Balance(kMemAllocFromPoolAsync, kMemFreeAsync),
      .plain_allocations = Balance(kMemAlloc, kMemFree),
      .pinned_allocations = Balance(kMemHostAlloc, kMemFreeHost) - contexts +
                            Balance(kMemHostRegister, kMemHostUnregister),
      .streams = Balance(kStreamCreate, kStreamDestroy),
      .events = Balance(kEventCreate, kEventDestroy)};
}

void FailNthCall(int64_t n, CUresult error, std::optional<DriverCall> only) {
  const std::lock_guard lock(failure_mutex);
  failure = {.calls_left = n, .error = error, .only = only};
  failure_armed = true;
}

std::optional<DriverCall> StopFailing() {
  const std::lock_guard lock(failure_mutex);
  failure_armed = false;
  return std::exchange(failure, {}).victim;
}

void BeforeNextCall(DriverCall call, std::function<void()> action) {
  delete std::exchange(RecordOf(call).action,
                       new std::function<void()>(std::move(action)));
}

void HideVirtualMemory(bool hidden) { virtual_memory_hidden = hidden; }

DriverEntryPoint SpyOn(DriverEntryPoint target) {
  target_entry_point = target;
  return SpyingGetProcAddress;
}

}  // namespace stowage::test
