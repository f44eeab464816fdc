#include "stowage/benchmarks/gpu.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"

namespace stowage::bench {

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open() {
  STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(0));
  auto gpu = std::make_unique<Gpu>(*context);
  STOWAGE_RETURN_IF_ERROR(gpu->scope_.status());
  return gpu;
}

absl::StatusOr<uint64_t> Gpu::FreeBytes() const {
  size_t free = 0;
  size_t total = 0;
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver(), MemGetInfo, &free, &total));
  return free;
}

absl::Status Gpu::Settle(uint64_t bytes) const {
  constexpr uint64_t kScrubbedInANanosecond = 400;
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver(), CtxSynchronize));
  std::this_thread::sleep_for(
      std::chrono::nanoseconds(bytes / kScrubbedInANanosecond));
  return absl::OkStatus();
}

Ballast::~Ballast() {
  for (const CUdeviceptr chunk : chunks_) gpu_.driver().MemFree(chunk);
}

absl::Status Ballast::LeaveFree(uint64_t bytes) {
  constexpr uint64_t kPage = 2 << 20;
  // In chunks, so that a small change gives the driver little to scrub.
  constexpr uint64_t kChunk = 1 << 30;
  const Driver& driver = gpu_.driver();
  STOWAGE_ASSIGN_OR_RETURN(uint64_t free, gpu_.FreeBytes());
  while (free < bytes) {
    if (chunks_.empty()) {
      return MakeError(ErrorKind::kOutOfMemory,
                       absl::StrCat("the card has ", FormatBytes(free),
                                    " free, not ", FormatBytes(bytes)));
    }
    STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemFree, chunks_.back()));
    chunks_.pop_back();
    STOWAGE_ASSIGN_OR_RETURN(free, gpu_.FreeBytes());
  }
  while (free > bytes) {
    const uint64_t excess = (free - bytes + kPage - 1) / kPage * kPage;
    CUdeviceptr chunk = 0;
    STOWAGE_RETURN_IF_ERROR(
        STOWAGE_CU(driver, MemAlloc, &chunk, std::min(excess, kChunk)));
    chunks_.push_back(chunk);
    STOWAGE_ASSIGN_OR_RETURN(free, gpu_.FreeBytes());
  }
  return absl::OkStatus();
}

}  // namespace stowage::bench
