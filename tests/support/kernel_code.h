// The test kernels, once for a GPU and once for the fake driver.
//
//   fill(address, size, position)
//   verify(address, size, position, wrong_bytes)
//   copy(to, from, size)
//   gate(latch, closed_value, timeout_ns, timeouts)  runs while *latch is
//   closed lag(nanoseconds) fault()

#ifndef STOWAGE_TESTS_SUPPORT_KERNEL_CODE_H_
#define STOWAGE_TESTS_SUPPORT_KERNEL_CODE_H_

namespace stowage::test {

const char* KernelPtx();

void DefineFakeKernels();

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_KERNEL_CODE_H_
