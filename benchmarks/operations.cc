#include "stowage/benchmarks/operations.h"

#include <iostream>

#include "stowage/runtime/error.h"

namespace stowage::bench {

absl::StatusOr<CUfunction> IdleKernel(const Gpu& gpu) {
  constexpr char kPtx[] = R"ptx(
.version 7.0
.target sm_52
.address_size 64

.visible .entry idle(.param .u64 unused) {
  ret;
}
)ptx";
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(gpu.driver(), ModuleLoadData, &module, kPtx));
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(gpu.driver(), ModuleGetFunction, &kernel, module, "idle"));
  return kernel;
}

}  // namespace stowage::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const auto gpu = stowage::bench::Gpu::Open();
  if (!gpu.ok()) {
    std::cerr << "operations_benchmark: " << gpu.status().message() << '\n';
    return 1;
  }
  stowage::bench::RegisterCppOperations(**gpu);
  stowage::bench::RegisterCOperations(**gpu);
  benchmark::RunSpecifiedBenchmarks();
  // The worlds go while their streams are still there.
  benchmark::ClearRegisteredBenchmarks();
  benchmark::Shutdown();
  return 0;
}
