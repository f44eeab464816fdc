#include "stowage/cuda_backend/check/poisoner.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

// Sets *found if a byte from `begin` up to `end` differs from `poison`'s. It
// reads aligned words, and shifts out the bytes that lie outside the range.
// Written as PTX, which the driver compiles, so that no toolkit is needed.
constexpr char kFindWritePtx[] = R"ptx(
.version 7.0
.target sm_52
.address_size 64

.visible .entry stowage_find_write(.param .u64 p0, .param .u64 p1,
                                   .param .u64 p2, .param .u64 p3) {
  .reg .u64 begin, end, poison, found, at, stride, word, outside, one;
  .reg .u32 block, blocks, width, lane, bits;
  .reg .pred done, intact;
  ld.param.u64 begin, [p0];
  ld.param.u64 end, [p1];
  ld.param.u64 poison, [p2];
  ld.param.u64 found, [p3];
  mov.u32 block, %ctaid.x;
  mov.u32 blocks, %nctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 lane, %tid.x;
  mad.lo.u32 lane, block, width, lane;
  and.b64 at, begin, 0xFFFFFFFFFFFFFFF8;
  mad.wide.u32 at, lane, 8, at;
  mul.wide.u32 stride, blocks, width;
  shl.b64 stride, stride, 3;
NEXT:
  setp.ge.u64 done, at, end;
  @done ret;
  ld.global.u64 word, [at];
  xor.b64 word, word, poison;

  max.u64 outside, begin, at;
  sub.u64 outside, outside, at;
  cvt.u32.u64 bits, outside;
  shl.b32 bits, bits, 3;
  shr.u64 word, word, bits;
  shl.b64 word, word, bits;

  add.u64 outside, at, 8;
  max.u64 outside, outside, end;
  sub.u64 outside, outside, end;
  cvt.u32.u64 bits, outside;
  shl.b32 bits, bits, 3;
  shl.b64 word, word, bits;

  add.u64 at, at, stride;
  setp.eq.u64 intact, word, 0;
  @intact bra NEXT;
  mov.u64 one, 1;
  st.global.u64 [found], one;
  ret;
}
)ptx";

constexpr uint64_t kThreadsInABlock = 256;
constexpr uint64_t kMostBlocks = 2048;

// Loaded once for each context and, like the context, never given back.
absl::StatusOr<CUfunction> FindWriteKernel(const Context& context) {
  struct Loaded {
    std::mutex mutex;
    std::map<const Context*, CUmodule> modules;
  };
  static auto* const loaded = new Loaded;
  const Driver& driver = context.driver();
  const std::lock_guard lock(loaded->mutex);
  if (!loaded->modules.contains(&context)) {
    CUmodule image = nullptr;
    STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuModuleLoadData", [&] {
      return driver.ModuleLoadData(&image, kFindWritePtx);
    }));
    loaded->modules[&context] = image;
  }
  CUfunction kernel = nullptr;
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuModuleGetFunction", [&] {
    return driver.ModuleGetFunction(&kernel, loaded->modules[&context],
                                    "stowage_find_write");
  }));
  return kernel;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Poisoner>> Poisoner::Create(
    const Context& context) {
  std::unique_ptr<Poisoner> self(new Poisoner(context));
  const Driver& driver = context.driver();
  STOWAGE_ASSIGN_OR_RETURN(self->find_write_, FindWriteKernel(context));
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuStreamCreate", [&] {
    return driver.StreamCreate(&self->stream_, CU_STREAM_NON_BLOCKING);
  }));
  STOWAGE_RETURN_IF_ERROR(CallDriver(context, "cuMemHostAlloc", [&] {
    return driver.MemHostAlloc(&self->found_, sizeof(uint64_t),
                               CU_MEMHOSTALLOC_DEVICEMAP);
  }));
  return self;
}

Poisoner::~Poisoner() {
  const auto insist = [this](const char* name, auto call) {
    Insist([&] { return CallDriver(context_, name, call); }).IgnoreError();
  };
  if (found_ != nullptr) {
    insist("cuMemFreeHost", [&] { return driver_.MemFreeHost(found_); });
  }
  if (stream_ != nullptr) {
    insist("cuStreamDestroy", [&] { return driver_.StreamDestroy(stream_); });
  }
}

absl::Status Poisoner::PoisonOn(CUstream stream, Range range) const {
  return CallDriver(context_, "cuMemsetD8Async", [&] {
    return driver_.MemsetD8Async(range.begin, kPoison, range.size(), stream);
  });
}

absl::Status Poisoner::Poison(Range range) {
  STOWAGE_RETURN_IF_ERROR(PoisonOn(stream_, range));
  return Wait();
}

absl::Status Poisoner::Wait() {
  return CallDriver(context_, "cuStreamSynchronize",
                    [&] { return driver_.StreamSynchronize(stream_); });
}

absl::Status Poisoner::LaunchSearch(Range range) {
  uint64_t poison = kPoison * uint64_t{0x0101010101010101};
  std::array<void*, 4> arguments = {&range.begin, &range.end, &poison, &found_};
  const uint64_t blocks = std::min(
      range.size() / (kThreadsInABlock * sizeof(poison)) + 1, kMostBlocks);
  return CallDriver(context_, "cuLaunchKernel", [&] {
    return driver_.LaunchKernel(find_write_, blocks, 1, 1, kThreadsInABlock, 1,
                                1, 0, stream_, arguments.data(), nullptr);
  });
}

absl::StatusOr<bool> Poisoner::IsIntact(absl::Span<const Range> ranges) {
  // A call that failed may have left a search running.
  STOWAGE_RETURN_IF_ERROR(Wait());
  uint64_t& found = *static_cast<uint64_t*>(found_);
  found = 0;
  for (const Range range : ranges) STOWAGE_RETURN_IF_ERROR(LaunchSearch(range));
  STOWAGE_RETURN_IF_ERROR(Wait());
  return found == 0;
}

absl::StatusOr<Range> Poisoner::WrittenPartOf(Range range) {
  STOWAGE_ASSIGN_OR_RETURN(const bool untouched, IsIntact({range}));
  if (untouched) return Range();
  // Halves the range down to its first written byte, or its last.
  const auto outermost = [&](bool first) -> absl::StatusOr<Range> {
    Range rest = range;
    while (rest.size() > 1) {
      const Range low = rest.Front(rest.size() / 2);
      const Range high{low.end, rest.end};
      STOWAGE_ASSIGN_OR_RETURN(const bool intact,
                               IsIntact({first ? low : high}));
      rest = first == intact ? high : low;
    }
    return rest;
  };
  STOWAGE_ASSIGN_OR_RETURN(const Range first, outermost(true));
  STOWAGE_ASSIGN_OR_RETURN(const Range last, outermost(false));
  return Range{first.begin, last.end};
}

}  // namespace stowage
