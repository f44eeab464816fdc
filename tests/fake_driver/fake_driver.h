// A CUDA driver with two devices that needs no GPU, and is as unhelpful as the
// real one is allowed to be.
//
//  - Streams are queues that run late, in a seeded order (scheduler.h).
//  - Memory keeps every byte, through any alias, and each access is checked
//    (address_space.h).
//  - What is undefined on a GPU is recorded (violations.h).
//  - Captures are ruined by whatever ruins a real one (capture.h).
//
// The tests in tests/driver/ hold it and the real driver to the same
// behaviour. Counting calls and making them fail works on both, and so is in
// tests/support/driver_spy.h. Everything here is thread-safe.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_FAKE_DRIVER_H_
#define STOWAGE_TESTS_FAKE_DRIVER_FAKE_DRIVER_H_

#include <cuda.h>

#include <cstdint>

#include "stowage/tests/fake_driver/violations.h"  // IWYU pragma: export

namespace stowage::fake {

// The devices have peer access to each other.
inline constexpr int kDeviceCount = 2;
inline constexpr uint64_t kDefaultCardSize = uint64_t{80} << 30;

// The fake's cuGetProcAddress.
CUresult GetProcAddress(const char* symbol, void** function, int version,
                        cuuint64_t flags,
                        CUdriverProcAddressQueryResult* found);

// Chooses the order in which work runs from now on.
void Seed(uint64_t seed);

void SetCardSize(int device, uint64_t bytes);

// The physical memory in use on a device, by any kind of allocation.
uint64_t PhysicalBytes(int device);

// The mappings made by cuMemMap that exist now.
uint64_t MappingCount();

// A stalled stream runs only as far as the host waits for it. Unlike a gate, it
// therefore cannot deadlock a test that has one thread.
void SetStalled(CUstream stream, bool stalled);

// Gives the scheduler `turns` chances to run something, as time passing would.
void LetTimePass(int turns);

// While deferred, the destructors of user objects wait for FinishCallbacks.
// With that, a test with one thread does the same on every run.
void DeferDestructors(bool deferred);

// Returns once the driver's thread has run every callback that is due.
void FinishCallbacks();

// Runs all queued work, on destroyed streams too, and then FinishCallbacks.
// Unlike cuCtxSynchronize it leaves captures alone.
void FinishAllWork();

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_FAKE_DRIVER_H_
