#include <array>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "stowage/benchmarks/measure.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

constexpr uint64_t kBufferBytes = uint64_t{2} << 30;

// Each thread copies 16 bytes. The driver compiles this, so no toolkit is
// needed.
constexpr unsigned kBlockThreads = 256;
constexpr unsigned kBlocks = kBufferBytes / 16 / kBlockThreads;
constexpr char kCopyPtx[] = R"ptx(
.version 7.0
.target sm_52
.address_size 64

.visible .entry copy_words(.param .u64 to_param, .param .u64 from_param) {
  .reg .u32 block, width, lane, index;
  .reg .u64 to, from, low, high;
  ld.param.u64 to, [to_param];
  ld.param.u64 from, [from_param];
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 lane, %tid.x;
  mad.lo.u32 index, block, width, lane;
  mad.wide.u32 to, index, 16, to;
  mad.wide.u32 from, index, 16, from;
  ld.global.v2.u64 {low, high}, [from];
  st.global.v2.u64 [to], {low, high};
  ret;
}
)ptx";

using BufferPair = std::array<CUdeviceptr, 2>;

// The two take turns, so that a change of clock speed touches both alike.
absl::StatusOr<double> TimeRatio(
    const Driver& driver, const BufferPair& ours, const BufferPair& plain,
    absl::FunctionRef<absl::Status(BufferPair)> copy) {
  const auto time = [&](const BufferPair& pair) -> absl::StatusOr<double> {
    const Stopwatch watch;
    for (int i = 0; i < 3; ++i) STOWAGE_RETURN_IF_ERROR(copy(pair));
    STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, CtxSynchronize));
    return watch.nanoseconds();
  };
  std::vector<double> ratios(9);
  for (double& ratio : ratios) {
    STOWAGE_ASSIGN_OR_RETURN(const double our_time, time(ours));
    STOWAGE_ASSIGN_OR_RETURN(const double plain_time, time(plain));
    ratio = our_time / plain_time;
  }
  return Median(ratios);
}

// Leaves the pool with more free memory than the two large buffers take.
absl::Status UseAndFree(Pool& pool) {
  const Workload workload = MakeWorkloads({"", 3'000, 256, 16 << 20})[0];
  const std::unique_ptr<TracePlayer> player =
      pool.NewPlayer(workload.fill.size());
  STOWAGE_RETURN_IF_ERROR(player->Play(workload.fill));
  return player->Play(workload.drain);
}

absl::Status AddRatios(const Allocator& allocator, bool reused,
                       const BufferPair& plain, CUfunction kernel,
                       Figures& figures) {
  const Driver& driver = allocator.gpu->driver();
  STOWAGE_ASSIGN_OR_RETURN(const std::vector<CUstream> streams,
                           allocator.gpu->streams().First(1));
  STOWAGE_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool,
                           OpenRoomy(allocator, 1, 2 * kBufferBytes));
  if (reused) STOWAGE_RETURN_IF_ERROR(UseAndFree(*pool));
  const std::unique_ptr<TracePlayer> player = pool->NewPlayer(2);
  BufferPair ours;
  for (const uint32_t slot : {0, 1}) {
    const TraceEvent event = TraceEvent::Allocate(slot, 0, kBufferBytes);
    STOWAGE_RETURN_IF_ERROR(player->Play({event}));
    STOWAGE_ASSIGN_OR_RETURN(ours[slot], player->Address(event));
  }

  const auto by_kernel = [&](BufferPair pair) {
    void* arguments[] = {&pair[0], &pair[1]};
    return STOWAGE_CU(driver, LaunchKernel, kernel, kBlocks, 1, 1,
                      kBlockThreads, 1, 1, 0, streams[0], arguments, nullptr);
  };
  const auto by_driver = [&](BufferPair pair) {
    return STOWAGE_CU(driver, MemcpyDtoDAsync, pair[0], pair[1], kBufferBytes,
                      streams[0]);
  };
  const std::string suffix = reused ? "_reused" : "_fresh";
  STOWAGE_ASSIGN_OR_RETURN(figures["kernel" + suffix],
                           TimeRatio(driver, ours, plain, by_kernel));
  STOWAGE_ASSIGN_OR_RETURN(figures["copy" + suffix],
                           TimeRatio(driver, ours, plain, by_driver));
  return player->Play({TraceEvent::Free(0, 0), TraceEvent::Free(1, 0)});
}

}  // namespace

absl::StatusOr<Figures> MeasureBandwidth(const Allocator& allocator) {
  const Driver& driver = allocator.gpu->driver();
  CUmodule module = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(driver, ModuleLoadData, &module, kCopyPtx));
  BufferPair plain = {};
  const absl::Cleanup release = [&] {
    for (const CUdeviceptr pointer : plain) driver.MemFree(pointer);
    driver.ModuleUnload(module);
  };
  CUfunction kernel = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(driver, ModuleGetFunction, &kernel, module, "copy_words"));
  for (CUdeviceptr& pointer : plain) {
    STOWAGE_RETURN_IF_ERROR(
        STOWAGE_CU(driver, MemAlloc, &pointer, kBufferBytes));
  }
  Figures figures;
  for (const bool reused : {false, true}) {
    STOWAGE_RETURN_IF_ERROR(
        AddRatios(allocator, reused, plain, kernel, figures));
  }
  return figures;
}

}  // namespace stowage::bench
