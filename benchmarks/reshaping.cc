#include "stowage/benchmarks/reshaping.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "stowage/benchmarks/baseline.h"
#include "stowage/benchmarks/test_bed.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/runtime/error.h"

namespace stowage::bench {
namespace {

// What a copy between the driver's own pinned and device memory reaches at
// best.
absl::StatusOr<double> PinnedBytesInAMillisecond(const Gpu& gpu,
                                                 uint64_t bytes) {
  const Driver& driver = gpu.driver();
  void* host = nullptr;
  CUdeviceptr device = 0;
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemHostAlloc, &host, bytes, 0));
  const absl::Cleanup free_host = [&] { driver.MemFreeHost(host); };
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemAlloc, &device, bytes));
  const absl::Cleanup free_device = [&] { driver.MemFree(device); };
  const auto copy = [&] {
    return STOWAGE_CU(driver, MemcpyHtoDAsync, device, host, bytes, nullptr);
  };
  double rate = 0;
  for (int round = 0; round < 5; ++round) {
    STOWAGE_ASSIGN_OR_RETURN(const double time, Milliseconds(gpu, copy));
    rate = std::max(rate, bytes / time);
  }
  return rate;
}

// A graph that copies each buffer's start into its own part of `result`.
absl::StatusOr<CUgraphExec> CaptureGather(
    CudaStorage& storage, const std::vector<StorageHandle>& buffers,
    const StorageHandle& result) {
  const Driver& driver = storage.device().context().driver();
  const uint64_t part = result.size / buffers.size();
  STOWAGE_ASSIGN_OR_RETURN(const StorageResource to, storage.Get(result));
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, StreamBeginCapture,
                                     storage.stream(),
                                     CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (size_t i = 0; i < buffers.size(); ++i) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource from,
                             storage.Get(buffers[i]));
    STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemcpyDtoDAsync,
                                       to.pointer + i * part, from.pointer,
                                       part, storage.stream()));
  }
  CUgraph graph = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(driver, StreamEndCapture, storage.stream(), &graph));
  const absl::Cleanup destroy = [&] { driver.GraphDestroy(graph); };
  CUgraphExec executable = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      STOWAGE_CU(driver, GraphInstantiateWithFlags, &executable, graph, 0));
  return executable;
}

// Spoils `result`, and checks that the graph makes it right.
absl::Status VerifyGather(TestBed& bed, CUgraphExec graph,
                          const StorageHandle& result, uint32_t parts) {
  const uint64_t part = result.size / parts;
  STOWAGE_RETURN_IF_ERROR(bed.Write(result, parts));
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(bed.device->context().driver(),
                                     GraphLaunch, graph,
                                     bed.storage->stream()));
  for (uint32_t i = 0; i < parts; ++i) {
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle view,
                             result.Slice(i * part, part));
    STOWAGE_RETURN_IF_ERROR(bed.Verify(view, i));
  }
  return absl::OkStatus();
}

// The wake comes once the driver has had time to scrub `scrubbed` bytes.
absl::Status AddCycle(const Gpu& gpu, TestBed& bed, SleepGroup& group,
                      Storage* keep_in, uint64_t scrubbed,
                      const std::string& name, Figures& figures) {
  STOWAGE_ASSIGN_OR_RETURN(const double awake, bed.HeldBytes());
  STOWAGE_ASSIGN_OR_RETURN(figures[name + "_sleep_ms"], Milliseconds(gpu, [&] {
                             return group.Sleep(keep_in);
                           }));
  STOWAGE_ASSIGN_OR_RETURN(const double asleep, bed.HeldBytes());
  figures[name + "_returned_bytes"] = awake - asleep;
  STOWAGE_RETURN_IF_ERROR(gpu.Settle(scrubbed));
  STOWAGE_ASSIGN_OR_RETURN(figures[name + "_wake_ms"],
                           Milliseconds(gpu, [&] { return group.Wake(); }));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Figures> MeasureCompact(Gpu& gpu,
                                       const SparseWorkload& workload) {
  STOWAGE_ASSIGN_OR_RETURN(TestBed bed, TestBed::Open(gpu, kMiB));
  CudaStorage& storage = *bed.storage;
  std::vector<StorageHandle> handles;
  for (const TraceEvent& event : workload.fill) {
    STOWAGE_ASSIGN_OR_RETURN(handles.emplace_back(), storage.Alloc(event.size));
  }
  for (const TraceEvent& event : workload.survivors) {
    STOWAGE_RETURN_IF_ERROR(bed.Write(handles[event.slot], event.slot));
  }
  for (const TraceEvent& event : workload.frees) {
    STOWAGE_RETURN_IF_ERROR(storage.Dealloc(handles[event.slot].id));
  }
  STOWAGE_RETURN_IF_ERROR(storage.Flush());
  STOWAGE_ASSIGN_OR_RETURN(const double before, bed.HeldBytes());
  STOWAGE_ASSIGN_OR_RETURN(
      const double time, Milliseconds(gpu, [&] { return storage.Compact(); }));
  STOWAGE_ASSIGN_OR_RETURN(const double after, bed.HeldBytes());
  for (const TraceEvent& event : workload.survivors) {
    STOWAGE_RETURN_IF_ERROR(bed.Verify(handles[event.slot], event.slot));
  }
  return Figures{{"ms", time},
                 {"held_before", before / workload.live_bytes},
                 {"held", after / workload.live_bytes}};
}

absl::StatusOr<Figures> MeasureGrow(Gpu& gpu, uint64_t bytes) {
  STOWAGE_ASSIGN_OR_RETURN(TestBed bed, TestBed::Open(gpu, kStepBytes));
  CudaStorage& storage = *bed.storage;
  const auto allocate = [&] {
    return storage.Alloc(kStepBytes, {.max_size = bytes});
  };

  StorageHandle buffer;
  const auto grow = [&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(buffer, allocate());
    while (buffer.size < bytes) {
      STOWAGE_ASSIGN_OR_RETURN(
          buffer, storage.Resize(buffer.id, buffer.size + kStepBytes));
    }
    return absl::OkStatus();
  };
  STOWAGE_ASSIGN_OR_RETURN(const double time, Milliseconds(gpu, grow));
  STOWAGE_RETURN_IF_ERROR(storage.Dealloc(buffer.id));
  STOWAGE_RETURN_IF_ERROR(storage.Flush());
  STOWAGE_RETURN_IF_ERROR(storage.pool().Trim());

  // Again, untimed. The pool's own peak would show memory that is held only
  // within a call.
  storage.pool().ResetPeaks();
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle first, allocate());
  STOWAGE_RETURN_IF_ERROR(bed.Write(first, 0));
  double excess = 0;
  for (uint64_t size = kStepBytes; size <= bytes; size += kStepBytes) {
    STOWAGE_ASSIGN_OR_RETURN(buffer, storage.Resize(first.id, size));
    STOWAGE_ASSIGN_OR_RETURN(const double held, bed.HeldBytes());
    const double peak = storage.pool().statistics().peak_held_bytes;
    excess = std::max({excess, held - size, peak - size});
  }
  STOWAGE_RETURN_IF_ERROR(bed.Verify(first, 0));
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle last,
                           buffer.DropFront(bytes - kStepBytes));
  STOWAGE_RETURN_IF_ERROR(bed.Write(last, 1));
  STOWAGE_RETURN_IF_ERROR(bed.Verify(last, 1));
  return Figures{{"ms", time}, {"excess_bytes", excess}};
}

absl::StatusOr<Figures> MeasureAllocateAndCopy(Gpu& gpu, uint64_t bytes) {
  const Driver& driver = gpu.driver();
  STOWAGE_ASSIGN_OR_RETURN(const auto streams, gpu.streams().First(1));
  STOWAGE_ASSIGN_OR_RETURN(const double idle_free, gpu.FreeBytes());
  STOWAGE_ASSIGN_OR_RETURN(const auto pool, DriverPool::Create(gpu));
  CUdeviceptr buffer = 0;
  const auto grow = [&]() -> absl::Status {
    for (uint64_t size = 0; size < bytes; size += kStepBytes) {
      CUdeviceptr larger = 0;
      STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemAllocFromPoolAsync, &larger,
                                         size + kStepBytes, pool->handle,
                                         streams[0]));
      if (size > 0) {
        STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemcpyDtoDAsync, larger,
                                           buffer, size, streams[0]));
        STOWAGE_RETURN_IF_ERROR(
            STOWAGE_CU(driver, MemFreeAsync, buffer, streams[0]));
      }
      buffer = larger;
    }
    return absl::OkStatus();
  };
  STOWAGE_ASSIGN_OR_RETURN(const double time, Milliseconds(gpu, grow));
  STOWAGE_ASSIGN_OR_RETURN(const double free, gpu.FreeBytes());
  STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(driver, MemFreeAsync, buffer, streams[0]));
  return Figures{{"ms", time}, {"excess_bytes", idle_free - free - bytes}};
}

absl::StatusOr<Figures> MeasureSleep(Gpu& gpu, uint64_t bytes) {
  STOWAGE_ASSIGN_OR_RETURN(const double rate,
                           PinnedBytesInAMillisecond(gpu, bytes / 16));
  Figures figures = {{"copy_ms", bytes / rate}};
  STOWAGE_ASSIGN_OR_RETURN(TestBed bed, TestBed::Open(gpu, kStepBytes));
  STOWAGE_ASSIGN_OR_RETURN(const auto group,
                           SleepGroup::Create(bed.device, "weights"));
  std::vector<StorageHandle> buffers(bytes / kStepBytes);
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    STOWAGE_ASSIGN_OR_RETURN(
        buffers[i], bed.storage->Alloc(kStepBytes, {.group = group.get()}));
    STOWAGE_RETURN_IF_ERROR(bed.Write(buffers[i], i));
  }
  STOWAGE_ASSIGN_OR_RETURN(const StorageHandle result,
                           bed.storage->Alloc(4096 * buffers.size()));
  STOWAGE_ASSIGN_OR_RETURN(const CUgraphExec graph,
                           CaptureGather(*bed.storage, buffers, result));
  const absl::Cleanup destroy = [&] { gpu.driver().GraphExecDestroy(graph); };
  STOWAGE_RETURN_IF_ERROR(VerifyGather(bed, graph, result, buffers.size()));

  // The first cycle pins its memory, and the second finds it in the pool.
  const uint64_t long_enough = 4 * bytes;
  STOWAGE_RETURN_IF_ERROR(AddCycle(gpu, bed, *group, bed.pinned.get(),
                                   long_enough, "first", figures));
  STOWAGE_RETURN_IF_ERROR(
      AddCycle(gpu, bed, *group, bed.pinned.get(), 0, "hasty", figures));
  STOWAGE_RETURN_IF_ERROR(VerifyGather(bed, graph, result, buffers.size()));
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    STOWAGE_RETURN_IF_ERROR(bed.Verify(buffers[i], i));
  }
  STOWAGE_RETURN_IF_ERROR(
      AddCycle(gpu, bed, *group, nullptr, long_enough, "discard", figures));
  return figures;
}

}  // namespace stowage::bench
