// Watches, and tampers with, the driver calls that the library makes. It works
// on the fake and on a GPU alike, and is thread-safe.

#ifndef STOWAGE_TESTS_SUPPORT_DRIVER_SPY_H_
#define STOWAGE_TESTS_SUPPORT_DRIVER_SPY_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>

#include "stowage/cuda_backend/driver.h"

namespace stowage::test {

// DriverCall::kMemCreate and so on.
enum class DriverCall : uint8_t {
#define STOWAGE_ENUMERATE(name, version) k##name,
  STOWAGE_DRIVER_SYMBOLS(STOWAGE_ENUMERATE)
#undef STOWAGE_ENUMERATE
};

std::ostream& operator<<(std::ostream& out, DriverCall call);

// Calls since the process began, failed ones included.
int64_t CallCount();
int64_t CallCount(DriverCall call);

// Of those, the ones that block the host until the GPU has caught up.
int64_t HostWaitCount();

// What the library has taken from the driver and not given back.
struct DriverUsage {
  int64_t reserved_bytes = 0;  // Of addresses.
  int64_t mapped_bytes = 0;    // Each alias counts.
  int64_t memory_handles = 0;
  int64_t pools = 0;
  int64_t pool_allocations = 0;
  int64_t plain_allocations = 0;
  int64_t pinned_allocations = 0;
  int64_t streams = 0;
  int64_t events = 0;

  bool operator==(const DriverUsage&) const = default;
};

std::ostream& operator<<(std::ostream& out, const DriverUsage& usage);

DriverUsage CurrentUsage();

// Makes one call return `error` without reaching the driver: the `n`th from
// now, counting from 1, or the `n`th of the kind `only`. Calls that merely name
// an error or put back a thread's context or capture mode are passed over.
void FailNthCall(int64_t n, CUresult error,
                 std::optional<DriverCall> only = std::nullopt);

// Cancels that, and returns the call that was made to fail, if one was.
std::optional<DriverCall> StopFailing();

// Runs `action` just before the next call of that kind reaches the driver, as
// another thread might. The library may hold locks. For tests with one thread.
void BeforeNextCall(DriverCall call, std::function<void()> action);

// While set, devices say that they lack virtual memory management, and its
// calls fail.
void HideVirtualMemory(bool hidden);

// An entry point that hands out `target`'s functions with the spy in between.
// A process can spy on one driver only.
DriverEntryPoint SpyOn(DriverEntryPoint target);

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_DRIVER_SPY_H_
