// The measurements of reshaping.h that have no target: sharing and checking.

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "stowage/benchmarks/reshaping.h"
#include "stowage/benchmarks/test_bed.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {

absl::StatusOr<Figures> MeasureShare(Gpu& gpu) {
  STOWAGE_ASSIGN_OR_RETURN(TestBed bed, TestBed::Open(gpu, kStepBytes));
  CudaStorage& storage = *bed.storage;
  std::map<std::string, std::vector<double>> samples;
  Stopwatch watch;
  const auto lap = [&](const char* name) {
    samples[name].push_back(watch.nanoseconds());
    watch = Stopwatch();
  };
  for (uint32_t sample = 0; sample < 11; ++sample) {
    watch = Stopwatch();
    STOWAGE_ASSIGN_OR_RETURN(
        UniqueBuffer buffer,
        storage.AllocBuffer(kStepBytes, {.shareable = true}));
    lap("allocate_ns");
    STOWAGE_RETURN_IF_ERROR(bed.Write(buffer.handle(), sample));
    watch = Stopwatch();
    STOWAGE_ASSIGN_OR_RETURN(Export exported,
                             ExportBuffer(storage, buffer.handle()));
    lap("export_ns");
    STOWAGE_ASSIGN_OR_RETURN(ImportedBuffer imported,
                             ImportBuffer(storage, exported.ticket));
    lap("import_ns");
    STOWAGE_RETURN_IF_ERROR(exported.link.Signal(storage.stream()));
    STOWAGE_RETURN_IF_ERROR(imported.link.Wait());
    lap("signal_ns");
    STOWAGE_RETURN_IF_ERROR(bed.Verify(imported.buffer.handle(), sample));
    watch = Stopwatch();
    buffer = {};
    imported.buffer = {};
    STOWAGE_RETURN_IF_ERROR(storage.pool().Trim());
    lap("release_ns");
  }
  Figures figures;
  for (const auto& [name, times] : samples) figures[name] = Median(times);
  return figures;
}

absl::StatusOr<Figures> MeasureCheck(Gpu& gpu) {
  setenv("STOWAGE_CHECK", "1", /*replace=*/1);
  Figures figures;
  for (const ChurnCase& churn_case : absl::MakeSpan(kChurnCases).first(3)) {
    STOWAGE_ASSIGN_OR_RETURN(
        const Figures churn,
        MeasureChurn(HandleAllocator(gpu), MakeWorkloads(churn_case)));
    figures[churn_case.name] = churn.at("ns");
  }
  STOWAGE_ASSIGN_OR_RETURN(TestBed bed, TestBed::Open(gpu, kMiB));
  for (int i = 0; i < 10'000; ++i)
    STOWAGE_RETURN_IF_ERROR(bed.storage->Alloc(4096).status());
  STOWAGE_ASSIGN_OR_RETURN(figures["check_ms"], Milliseconds(gpu, [&] {
                             return bed.device->CheckWrites();
                           }));
  return figures;
}

}  // namespace stowage::bench
