#include "stowage/benchmarks/test_bed.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {

absl::StatusOr<TestBed> TestBed::Open(Gpu& gpu, uint64_t largest) {
  TestBed bed(gpu);
  STOWAGE_ASSIGN_OR_RETURN(const auto streams, gpu.streams().First(1));
  STOWAGE_ASSIGN_OR_RETURN(bed.pinned,
                           PinnedStorage::CreateOnNewPool(0, streams[0]));
  STOWAGE_ASSIGN_OR_RETURN(bed.copier_, Copier::Create(0, streams[0]));
  STOWAGE_ASSIGN_OR_RETURN(bed.read_back_, bed.pinned->AllocBuffer(largest));
  STOWAGE_ASSIGN_OR_RETURN(
      bed.random_, bed.pinned->AllocBuffer(largest + (sizeof(uint64_t) << 17)));
  STOWAGE_ASSIGN_OR_RETURN(const auto words, bed.random_.HostSpan<uint64_t>());
  std::ranges::generate(words, std::mt19937_64());
  STOWAGE_ASSIGN_OR_RETURN(bed.idle_free_, gpu.FreeBytes());
  STOWAGE_ASSIGN_OR_RETURN(bed.device, CudaDevice::Create(0));
  STOWAGE_ASSIGN_OR_RETURN(bed.storage,
                           CudaStorage::Create(bed.device, streams[0]));
  return bed;
}

absl::StatusOr<Buffer> TestBed::Pattern(uint32_t seed, uint64_t size) const {
  return random_.Slice(seed * sizeof(uint64_t), size);
}

absl::Status TestBed::Write(const StorageHandle& handle, uint32_t seed) {
  STOWAGE_ASSIGN_OR_RETURN(const Buffer view, storage->View(handle));
  STOWAGE_ASSIGN_OR_RETURN(const Buffer pattern, Pattern(seed, handle.size));
  STOWAGE_RETURN_IF_ERROR(copier_->Copy(view, pattern));
  return copier_->Wait();
}

absl::Status TestBed::Verify(const StorageHandle& handle, uint32_t seed) {
  STOWAGE_ASSIGN_OR_RETURN(const Buffer view, storage->View(handle));
  STOWAGE_ASSIGN_OR_RETURN(const Buffer pattern, Pattern(seed, handle.size));
  STOWAGE_ASSIGN_OR_RETURN(const Buffer found,
                           read_back_.Slice(0, handle.size));
  STOWAGE_RETURN_IF_ERROR(copier_->Copy(found, view));
  STOWAGE_RETURN_IF_ERROR(copier_->Wait());
  if (std::memcmp(found.region().as<void>(), pattern.region().as<void>(),
                  handle.size) != 0) {
    return absl::DataLossError(absl::StrCat("buffer ", seed, " has changed"));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> TestBed::HeldBytes() const {
  STOWAGE_ASSIGN_OR_RETURN(const double free, gpu_->FreeBytes());
  return idle_free_ - free;
}

absl::StatusOr<double> Milliseconds(const Gpu& gpu,
                                    absl::FunctionRef<absl::Status()> work) {
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(gpu.driver(), CtxSynchronize));
  const Stopwatch watch;
  STOWAGE_RETURN_IF_ERROR(work());
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(gpu.driver(), CtxSynchronize));
  return watch.seconds() * 1e3;
}

}  // namespace stowage::bench
