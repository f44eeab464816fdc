#include "stowage/tests/support/test_kernels.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/context.h"
#include "stowage/tests/fake_driver/address_space.h"
#include "stowage/tests/support/kernel_code.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::test {
namespace {

using fake::AddressOf;

constexpr std::chrono::nanoseconds kGateTimeout = std::chrono::seconds(10);

// Pinned, so that the host reads and writes it without a driver call.
struct Mailbox {
  uint64_t wrong_bytes = 0;
  uint64_t gate_timeouts = 0;
  // Odd while a gate is closed on it. A latch only counts up, so a gate that
  // runs late is not caught by a later one that got the same latch.
  std::array<uint64_t, 1024> latches = {};
};

struct Device {
  std::once_flag loading;
  TestKernels kernels = {};
  std::atomic<Mailbox*> mailbox = nullptr;  // Null until loaded.
};

std::vector<Device>& Devices() {
  static auto* const devices = new std::vector<Device>(DeviceCount());
  return *devices;
}

void Load(int ordinal, Device& device) {
  const Driver& driver = RawDriver();
  const OnDevice on_device(ordinal);
  const RelaxedCaptureMode relaxed(driver);
  if (!OnRealGpu()) DefineFakeKernels();
  CUmodule code = nullptr;
  ASSERT_CUDA(driver.ModuleLoadData(&code, KernelPtx()));
  TestKernels& kernels = device.kernels;
  for (const auto& [function, name] :
       {std::pair(&kernels.fill, "fill"), std::pair(&kernels.verify, "verify"),
        std::pair(&kernels.copy, "copy"), std::pair(&kernels.gate, "gate"),
        std::pair(&kernels.lag, "lag"), std::pair(&kernels.trap, "fault")}) {
    ASSERT_CUDA(driver.ModuleGetFunction(function, code, name));
  }
  void* pinned = nullptr;
  ASSERT_CUDA(driver.MemHostAlloc(
      &pinned, sizeof(Mailbox),
      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  auto* const mailbox = new (pinned) Mailbox;
  kernels.wrong_bytes = AddressOf(&mailbox->wrong_bytes);
  device.mailbox = mailbox;
}

// Launches enough threads for `size` bytes, or one for none.
template <typename... Words>
void Launch(StreamRef stream, CUfunction function, uint64_t size,
            Words... words) {
  constexpr uint64_t kThreads = 256;
  constexpr uint64_t kMostBlocks = 2048;
  std::array<uint64_t, sizeof...(Words)> values = {
      static_cast<uint64_t>(words)...};
  std::array<void*, sizeof...(Words)> parameters;
  std::transform(values.begin(), values.end(), parameters.begin(),
                 [](uint64_t& value) { return &value; });
  const OnDevice on_device(stream.device);
  EXPECT_CUDA(RawDriver().LaunchKernel(
      function, std::min(size / kThreads + 1, kMostBlocks), 1, 1,
      size > 0 ? kThreads : 1, 1, 1, 0, stream.handle, parameters.data(),
      nullptr));
}

uint64_t Take(uint64_t Mailbox::* counter) {
  uint64_t total = 0;
  for (const Device& device : Devices()) {
    Mailbox* const mailbox = device.mailbox;
    if (mailbox == nullptr) continue;
    // A GPU's additions are not atomic with the host's writes, so a count of 0
    // is left alone lest a first addition be lost.
    const std::atomic_ref count(mailbox->*counter);
    if (count != 0) total += count.exchange(0);
  }
  return total;
}

}  // namespace

const TestKernels& KernelsOf(int device) {
  Device& loaded = Devices().at(device);
  std::call_once(loaded.loading, Load, device, loaded);
  return loaded.kernels;
}

void SynchronizeDevices() {
  for (int device = 0; device < std::ssize(Devices()); ++device) {
    if (Devices()[device].mailbox == nullptr) continue;
    const OnDevice on_device(device);
    EXPECT_CUDA(RawDriver().CtxSynchronize());
  }
}

void FillPattern(StreamRef stream, CUdeviceptr address, uint64_t size,
                 uint64_t seed, uint64_t skip) {
  Launch(stream, KernelsOf(stream.device).fill, size, address, size,
         PatternStart(seed) + skip);
}

void VerifyPattern(StreamRef stream, CUdeviceptr address, uint64_t size,
                   uint64_t seed, uint64_t skip) {
  const TestKernels& kernels = KernelsOf(stream.device);
  Launch(stream, kernels.verify, size, address, size, PatternStart(seed) + skip,
         kernels.wrong_bytes);
}

uint64_t TakeWrongBytes() { return Take(&Mailbox::wrong_bytes); }

uint64_t CountWrongBytes(StreamRef stream, CUdeviceptr address, uint64_t size,
                         uint64_t seed, uint64_t skip) {
  VerifyPattern(stream, address, size, seed, skip);
  Synchronize(stream);
  return TakeWrongBytes();
}

void CopyBytes(StreamRef stream, CUdeviceptr to, CUdeviceptr from,
               uint64_t size) {
  Launch(stream, KernelsOf(stream.device).copy, size, to, from, size);
}

void Lag(StreamRef stream, std::chrono::microseconds duration) {
  Launch(stream, KernelsOf(stream.device).lag, 0,
         std::chrono::nanoseconds(duration).count());
}

void Trap(StreamRef stream) {
  Launch(stream, KernelsOf(stream.device).trap, 0);
}

Gate::Gate(StreamRef stream) : latch_(nullptr) {
  CUfunction kernel = KernelsOf(stream.device).gate;
  Mailbox& mailbox = *Devices()[stream.device].mailbox;
  for (uint64_t& latch : mailbox.latches) {
    const uint64_t before = std::atomic_ref(latch).fetch_or(1);
    if (before % 2 == 0) {
      latch_ = &latch;
      Launch(stream, kernel, 0, AddressOf(latch_), before + 1,
             kGateTimeout.count(), AddressOf(&mailbox.gate_timeouts));
      return;
    }
  }
  ADD_FAILURE() << "too many gates are closed at once";
}

void Gate::Open() {
  if (latch_ != nullptr) ++std::atomic_ref(*std::exchange(latch_, nullptr));
}

uint64_t TakeGateTimeouts() { return Take(&Mailbox::gate_timeouts); }

}  // namespace stowage::test
