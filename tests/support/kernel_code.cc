#include "stowage/tests/support/kernel_code.h"

#include <atomic>
#include <cstdint>

#include "stowage/tests/fake_driver/address_space.h"
#include "stowage/tests/fake_driver/contents.h"
#include "stowage/tests/fake_driver/kernel.h"

namespace stowage::test {
namespace {

using fake::Bytes;
using fake::KernelArguments;
using fake::KernelScope;

// Written as PTX, which the driver compiles, so that no toolkit is needed.
constexpr char kPtx[] = R"ptx(
.version 7.0
.target sm_52
.address_size 64

// PatternByte in pattern.h.
.func (.reg .u32 byte) pattern_byte(.reg .u64 position) {
  .reg .u64 mixed, high;
  mul.lo.u64 mixed, position, 0x9E3779B97F4A7C15;
  shr.u64 high, mixed, 32;
  xor.b64 mixed, mixed, high;
  mul.lo.u64 mixed, mixed, 0xD6E8FEB86659FD93;
  shr.u64 mixed, mixed, 56;
  cvt.u32.u64 byte, mixed;
  ret;
}

.func (.reg .u64 index) thread_index() {
  .reg .u32 block, width, lane;
  .reg .u64 offset;
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 lane, %tid.x;
  cvt.u64.u32 offset, lane;
  mad.wide.u32 index, block, width, offset;
  ret;
}

.func (.reg .u64 count) thread_count() {
  .reg .u32 blocks, width;
  mov.u32 blocks, %nctaid.x;
  mov.u32 width, %ntid.x;
  mul.wide.u32 count, blocks, width;
  ret;
}

.visible .entry fill(.param .u64 p0, .param .u64 p1, .param .u64 p2) {
  .reg .u64 address, size, start, i, stride, at;
  .reg .u32 value;
  .reg .pred done;
  ld.param.u64 address, [p0];
  ld.param.u64 size, [p1];
  ld.param.u64 start, [p2];
  call (i), thread_index, ();
  call (stride), thread_count, ();
NEXT:
  setp.ge.u64 done, i, size;
  @done ret;
  add.u64 at, start, i;
  call (value), pattern_byte, (at);
  add.u64 at, address, i;
  st.global.u8 [at], value;
  add.u64 i, i, stride;
  bra NEXT;
}

.visible .entry verify(.param .u64 p0, .param .u64 p1, .param .u64 p2,
                       .param .u64 p3) {
  .reg .u64 address, size, start, total, i, stride, at, wrong;
  .reg .u32 expected, actual;
  .reg .pred done, differs;
  ld.param.u64 address, [p0];
  ld.param.u64 size, [p1];
  ld.param.u64 start, [p2];
  ld.param.u64 total, [p3];
  call (i), thread_index, ();
  call (stride), thread_count, ();
  mov.u64 wrong, 0;
NEXT:
  setp.ge.u64 done, i, size;
  @done bra REPORT;
  add.u64 at, start, i;
  call (expected), pattern_byte, (at);
  add.u64 at, address, i;
  ld.global.u8 actual, [at];
  setp.ne.u32 differs, actual, expected;
  @differs add.u64 wrong, wrong, 1;
  add.u64 i, i, stride;
  bra NEXT;
REPORT:
  setp.ne.u64 differs, wrong, 0;
  @differs red.global.add.u64 [total], wrong;
  ret;
}

.visible .entry copy(.param .u64 p0, .param .u64 p1, .param .u64 p2) {
  .reg .u64 to, from, size, i, stride, at;
  .reg .u32 value;
  .reg .pred done;
  ld.param.u64 to, [p0];
  ld.param.u64 from, [p1];
  ld.param.u64 size, [p2];
  call (i), thread_index, ();
  call (stride), thread_count, ();
NEXT:
  setp.ge.u64 done, i, size;
  @done ret;
  add.u64 at, from, i;
  ld.global.u8 value, [at];
  add.u64 at, to, i;
  st.global.u8 [at], value;
  add.u64 i, i, stride;
  bra NEXT;
}

.visible .entry gate(.param .u64 p0, .param .u64 p1, .param .u64 p2,
                     .param .u64 p3) {
  .reg .u64 latch, closed, deadline, timeouts, now, value;
  .reg .pred opened, in_time;
  ld.param.u64 latch, [p0];
  ld.param.u64 closed, [p1];
  ld.param.u64 deadline, [p2];
  ld.param.u64 timeouts, [p3];
  mov.u64 now, %globaltimer;
  add.u64 deadline, deadline, now;
NEXT:
  ld.volatile.global.u64 value, [latch];
  setp.ne.u64 opened, value, closed;
  @opened ret;
  mov.u64 now, %globaltimer;
  setp.lt.u64 in_time, now, deadline;
  @in_time bra NEXT;
  red.global.add.u64 [timeouts], 1;
  ret;
}

.visible .entry lag(.param .u64 p0) {
  .reg .u64 deadline, now;
  .reg .pred in_time;
  ld.param.u64 deadline, [p0];
  mov.u64 now, %globaltimer;
  add.u64 deadline, deadline, now;
NEXT:
  mov.u64 now, %globaltimer;
  setp.lt.u64 in_time, now, deadline;
  @in_time bra NEXT;
  ret;
}

.visible .entry fault() {
  trap;
}
)ptx";

std::atomic_ref<uint64_t> PinnedWord(CUdeviceptr address) {
  return std::atomic_ref(*static_cast<uint64_t*>(fake::HostPointer(address)));
}

bool Fill(const KernelScope& scope, const KernelArguments& arguments) {
  const auto [address, size, position, unused] = arguments;
  scope.Write(address, size, Bytes::Pattern(position));
  return true;
}

bool Verify(const KernelScope& scope, const KernelArguments& arguments) {
  const auto [address, size, position, wrong_bytes] = arguments;
  PinnedWord(wrong_bytes) +=
      scope.CountDifferent(address, size, Bytes::Pattern(position));
  return true;
}

bool Copy(const KernelScope& scope, const KernelArguments& arguments) {
  const auto [to, from, size, unused] = arguments;
  scope.Copy(to, from, size);
  return true;
}

bool Gate(const KernelScope& scope, const KernelArguments& arguments) {
  const auto [latch, closed_value, unused, timeouts] = arguments;
  if (PinnedWord(latch) != closed_value) return true;
  if (!scope.attempt().host_gives_up) return false;
  ++PinnedWord(timeouts);
  return true;
}

bool Lag(const KernelScope& scope, const KernelArguments& arguments) {
  constexpr uint64_t kNanosecondsPerTurn = 10'000;
  return scope.attempt().host_waits ||
         scope.attempt().earlier >= arguments[0] / kNanosecondsPerTurn;
}

bool Fault(const KernelScope& /*scope*/, const KernelArguments& /*arguments*/) {
  KernelScope::Trap();
  return true;
}

// The one kernel of cuda_backend/check/.
bool FindWrite(const KernelScope& scope, const KernelArguments& arguments) {
  const auto [begin, end, poison, found] = arguments;
  const Bytes expected = Bytes::Repeating(static_cast<uint32_t>(poison));
  if (scope.CountDifferent(begin, end - begin, expected) > 0)
    PinnedWord(found) = 1;
  return true;
}

}  // namespace

const char* KernelPtx() { return kPtx; }

void DefineFakeKernels() {
  fake::DefineKernel("fill", 3, Fill);
  fake::DefineKernel("verify", 4, Verify);
  fake::DefineKernel("copy", 3, Copy);
  fake::DefineKernel("gate", 4, Gate);
  fake::DefineKernel("lag", 1, Lag);
  fake::DefineKernel("fault", 0, Fault);
  fake::DefineKernel("stowage_find_write", 4, FindWrite);
}

}  // namespace stowage::test
