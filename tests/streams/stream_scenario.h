// Fixtures with a pool of their own on device 0. Each test runs on virtual
// memory and on the fallback, and must leak nothing.

#ifndef STOWAGE_TESTS_STREAMS_STREAM_SCENARIO_H_
#define STOWAGE_TESTS_STREAMS_STREAM_SCENARIO_H_

#include <cstdint>
#include <memory>
#include <tuple>

#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/runtime/error.h"            // IWYU pragma: export
#include "stowage/tests/streams/client.h"     // IWYU pragma: export
#include "stowage/tests/support/cuda_test.h"  // IWYU pragma: export

namespace stowage::test {

// One size for each of the pool's two kinds of block.
inline constexpr uint64_t kSmall = 4 * kKiB;
inline constexpr uint64_t kLarge = 32 * kMiB;

class StreamScenario : public CudaTest,
                       public ::testing::WithParamInterface<
                           std::tuple<CudaDevice::Backing, Interface>> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static CudaDevice::Backing backing() { return std::get<0>(GetParam()); }
  static Interface interface() { return std::get<1>(GetParam()); }
  static bool OnVirtualMemory() {
    return backing() == CudaDevice::Backing::kVirtualMemory;
  }

  // On a new stream.
  Client NewClient() const { return {device_, interface()}; }
  MemoryPool& pool() { return device_->pool(); }

  uint64_t HeldAfterTrim();
  // Allows for the driver's thread, which reports a graph's end in its own
  // time.
  void ExpectAllMemoryToReturn();

  std::shared_ptr<CudaDevice> device_;

 private:
  DriverUsage usage_before_;
};

class EitherInterface : public StreamScenario {};
class Handles : public StreamScenario {};
class Pointers : public StreamScenario {};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_STREAMS_STREAM_SCENARIO_H_
