// Kernels that write and check bytes and keep streams busy, on either driver.
//
// Each function queues one launch and returns, unless it says otherwise. All
// are thread-safe, may be captured, need no current context, and fail the test
// on a driver error.

#ifndef STOWAGE_TESTS_SUPPORT_TEST_KERNELS_H_
#define STOWAGE_TESTS_SUPPORT_TEST_KERNELS_H_

#include <cuda.h>

#include <chrono>
#include <cstdint>

#include "stowage/tests/fake_driver/pattern.h"
#include "stowage/tests/support/test_stream.h"

namespace stowage::test {

using fake::PatternByte;
using fake::PatternStart;

// Writes `size` bytes of the pattern of `seed`, leaving out its first `skip`.
// On the fake the cost does not depend on `size`.
void FillPattern(StreamRef stream, CUdeviceptr address, uint64_t size,
                 uint64_t seed, uint64_t skip = 0);

// Adds the number of bytes that differ from that pattern to a process-wide
// count, which CudaTest expects to be 0 when a test ends.
void VerifyPattern(StreamRef stream, CUdeviceptr address, uint64_t size,
                   uint64_t seed, uint64_t skip = 0);

// Returns and clears that count, as far as kernels have finished.
uint64_t TakeWrongBytes();

// VerifyPattern, a wait for the stream, and TakeWrongBytes.
uint64_t CountWrongBytes(StreamRef stream, CUdeviceptr address, uint64_t size,
                         uint64_t seed, uint64_t skip = 0);

void CopyBytes(StreamRef stream, CUdeviceptr to, CUdeviceptr from,
               uint64_t size);

// Keeps the stream busy for a while. On the fake, it misses one turn for every
// 10 microseconds, or ends at once if the host waits for it.
void Lag(StreamRef stream, std::chrono::microseconds duration);

// Leaves a sticky error, which nothing in the process recovers from.
void Trap(StreamRef stream);

// Keeps a stream busy until it is opened, at the latest by its destructor. If
// the host waits for it instead, it gives way after 10 seconds and fails the
// test. On a GPU, about a thousand launches behind it block the host.
class Gate {
 public:
  explicit Gate(StreamRef stream);
  ~Gate() { Open(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void Open();

 private:
  uint64_t* latch_;  // Null once open.
};

// Returns and clears the number of gates that gave way.
uint64_t TakeGateTimeouts();

// For launches through the library. Any one-dimensional grid will do; every
// parameter is 64 bits wide.
struct TestKernels {
  CUfunction fill;    // (address, size, PatternStart(seed))
  CUfunction verify;  // (address, size, PatternStart(seed), wrong_bytes)
  CUfunction copy;    // (to, from, size)
  CUfunction gate;
  CUfunction lag;
  CUfunction trap;
  CUdeviceptr wrong_bytes;
};

// Loads all of a device's kernels at the first call, so that none is loaded
// later, behind a gate or in a capture.
const TestKernels& KernelsOf(int device);

// Waits for all work on every device whose kernels have been loaded.
void SynchronizeDevices();

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_TEST_KERNELS_H_
