// Device memory got straight from the driver, without the library.

#ifndef STOWAGE_TESTS_SUPPORT_RAW_MEMORY_H_
#define STOWAGE_TESTS_SUPPORT_RAW_MEMORY_H_

#include <cuda.h>

#include <cstdint>

#include "stowage/tests/support/byte_units.h"  // IWYU pragma: export
#include "stowage/tests/support/test_driver.h"

namespace stowage::test {

// Owns a cuMemAlloc allocation. Destruction waits for all running work.
class RawBuffer {
 public:
  explicit RawBuffer(uint64_t size, int device = 0) : device_(device) {
    const OnDevice on_device(device_);
    EXPECT_CUDA(RawDriver().MemAlloc(&address_, size));
  }
  ~RawBuffer() {
    const OnDevice on_device(device_);
    EXPECT_CUDA(RawDriver().MemFree(address_));
  }
  RawBuffer(const RawBuffer&) = delete;
  RawBuffer& operator=(const RawBuffer&) = delete;

  CUdeviceptr address() const { return address_; }

 private:
  const int device_;
  CUdeviceptr address_ = 0;
};

struct CardMemory {
  size_t available = 0;
  size_t total = 0;
};

inline CardMemory MemoryOf(int device) {
  const OnDevice on_device(device);
  CardMemory memory;
  EXPECT_CUDA(RawDriver().MemGetInfo(&memory.available, &memory.total));
  return memory;
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_RAW_MEMORY_H_
