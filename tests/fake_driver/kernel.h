// Kernels for the fake driver: host functions that stand in for GPU code.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_KERNEL_H_
#define STOWAGE_TESTS_FAKE_DRIVER_KERNEL_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <string>

#include "stowage/tests/fake_driver/contents.h"
#include "stowage/tests/fake_driver/scheduler.h"

namespace stowage::fake {

// What a running kernel can do. Its accesses are checked.
class KernelScope {
 public:
  explicit KernelScope(const Attempt& attempt) : attempt_(attempt) {}

  const Attempt& attempt() const { return attempt_; }

  void Write(CUdeviceptr address, uint64_t size, const Bytes& bytes) const;
  void Copy(CUdeviceptr to, CUdeviceptr from, uint64_t size) const;
  uint64_t CountDifferent(CUdeviceptr address, uint64_t size,
                          const Bytes& expected) const;

  // Leaves a sticky error.
  static void Trap();

 private:
  const Attempt& attempt_;
};

// Every parameter is 64 bits wide.
using KernelArguments = std::array<uint64_t, 4>;

// Does the work of the whole grid. Returns false to stay running: it is called
// again later.
using KernelBody = bool (*)(const KernelScope&, const KernelArguments&);

// Makes cuModuleGetFunction find `name` in every module.
void DefineKernel(const std::string& name, int parameter_count,
                  KernelBody body);

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_KERNEL_H_
