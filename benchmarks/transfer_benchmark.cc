// Pinning and copies, each beside what a runtime would otherwise call.
//
//   transfer_benchmark [--benchmark_...] [TORCH_PINNED_PEER]
//
// The two sides of a case take turns. Time is Stowage's median, and the
// counters give the other side's. The file of the disk case goes in the current
// folder.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

using Side = std::function<absl::Status()>;

// Median seconds.
struct Race {
  double ours;
  double theirs;
};

// `between` runs untimed after each round. The first round only warms up.
absl::StatusOr<Race> RunRace(size_t rounds, const Side& ours,
                             const Side& theirs,
                             const Side& between = absl::OkStatus) {
  std::vector<double> times[2];  // NOLINT(modernize-avoid-c-arrays)
  for (size_t round = 0; round <= rounds; ++round) {
    for (const size_t side : {round % 2, 1 - round % 2}) {
      const Stopwatch watch;
      STOWAGE_RETURN_IF_ERROR(side == 0 ? ours() : theirs());
      if (round > 0) times[side].push_back(watch.seconds());
    }
    STOWAGE_RETURN_IF_ERROR(between());
  }
  return Race{Median(times[0]), Median(times[1])};
}

template <typename Function>
absl::StatusOr<Function*> Load(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function != nullptr) return reinterpret_cast<Function*>(function);
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  return MakeError(ErrorKind::kUnavailable, dlerror());
}

// Beside cuMemHostAlloc.
absl::StatusOr<Race> Pin(Gpu& gpu) {
  STOWAGE_ASSIGN_OR_RETURN(const auto pinned, PinnedStorage::CreateOnNewPool());
  void* theirs = nullptr;
  return RunRace(
      3, [&] { return pinned->AllocBuffer(kGiB).status(); },
      [&] { return STOWAGE_CU(gpu.driver(), MemHostAlloc, &theirs, kGiB, 0); },
      [&] {
        STOWAGE_RETURN_IF_ERROR(STOWAGE_CU(gpu.driver(), MemFreeHost, theirs));
        return pinned->pool().Trim();
      });
}

// Beside PyTorch's pinned cache. A `used` buffer must wait for the stream.
absl::StatusOr<Race> Pairs(const std::string& peer, uint64_t size, bool used) {
  constexpr size_t kCount = 20000;
  STOWAGE_ASSIGN_OR_RETURN(
      auto* torch_pairs,
      Load<void(size_t, size_t, bool)>(peer, "stowage_benchmark_torch_pinned"));
  STOWAGE_ASSIGN_OR_RETURN(const auto pinned, PinnedStorage::CreateOnNewPool());
  const auto ours = [&]() -> absl::Status {
    for (size_t i = 0; i < kCount; ++i) {
      STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, pinned->Alloc(size));
      if (used) STOWAGE_RETURN_IF_ERROR(pinned->Get(handle).status());
      STOWAGE_RETURN_IF_ERROR(pinned->Dealloc(handle.id));
      STOWAGE_RETURN_IF_ERROR(pinned->Flush());
    }
    return absl::OkStatus();
  };
  STOWAGE_ASSIGN_OR_RETURN(const Race race, RunRace(5, ours, [&] {
                             torch_pairs(size, kCount, used);
                             return absl::OkStatus();
                           }));
  return Race{race.ours / kCount, race.theirs / kCount};
}

// The CPU's reads of pinned memory, beside its reads of pageable memory.
absl::StatusOr<Race> CpuRead() {
  const std::vector<uint64_t> pageable(kGiB / 4 / sizeof(uint64_t), 1);
  STOWAGE_ASSIGN_OR_RETURN(const auto pinned, PinnedStorage::CreateOnNewPool());
  STOWAGE_ASSIGN_OR_RETURN(const Buffer buffer, pinned->AllocBuffer(kGiB / 4));
  const auto sum = [](absl::Span<const uint64_t> words) {
    uint64_t total = std::reduce(words.begin(), words.end());
    benchmark::DoNotOptimize(total);
    return absl::OkStatus();
  };
  return RunRace(
      3, [&] { return sum(*buffer.HostSpan<const uint64_t>()); },
      [&] { return sum(pageable); });
}

// Beside cuMemcpy. Both sides end when the bytes have arrived.
absl::StatusOr<Race> PageableCopy(Gpu& gpu, uint64_t size, bool up) {
  STOWAGE_ASSIGN_OR_RETURN(
      auto* copy, Load<decltype(cuMemcpy)>(kDriverLibrary, "cuMemcpy"));
  STOWAGE_ASSIGN_OR_RETURN(const auto storage, CudaStorage::Create());
  STOWAGE_ASSIGN_OR_RETURN(const auto copier, Copier::Create());
  STOWAGE_ASSIGN_OR_RETURN(Buffer to, storage->AllocBuffer(size));
  const std::vector<char> pageable(size, 1);
  Buffer from =
      Buffer::Unowned({reinterpret_cast<uint64_t>(pageable.data()), size});
  if (!up) std::swap(to, from);
  return RunRace(
      std::clamp<uint64_t>(kGiB / 4 / size, 3, 1001),
      [&] {
        STOWAGE_RETURN_IF_ERROR(copier->Copy(to, from));
        return copier->Wait();
      },
      [&] {
        STOWAGE_RETURN_IF_ERROR(
            CudaStatus(gpu.driver(),
                       copy(to.region().address, from.region().address, size),
                       "cuMemcpy"));
        // It returns from an upload once the bytes are staged.
        return up ? STOWAGE_CU(gpu.driver(), StreamSynchronize, nullptr)
                  : absl::OkStatus();
      });
}

// Beside a loop of direct reads into host memory.
absl::StatusOr<Race> DiskToDevice() {
  constexpr uint64_t kStep = 16 * kMiB;
  STOWAGE_ASSIGN_OR_RETURN(const auto disk, DiskStorage::Create("."));
  STOWAGE_ASSIGN_OR_RETURN(const auto storage, CudaStorage::Create());
  STOWAGE_ASSIGN_OR_RETURN(const auto pinned,
                           PinnedStorage::CreateOnNewPool(0, nullptr, 4096));
  STOWAGE_ASSIGN_OR_RETURN(const auto copier, Copier::Create());
  STOWAGE_ASSIGN_OR_RETURN(const Buffer file, disk->AllocBuffer(kGiB));
  STOWAGE_ASSIGN_OR_RETURN(const Buffer device, storage->AllocBuffer(kGiB));
  STOWAGE_ASSIGN_OR_RETURN(const Buffer host, pinned->AllocBuffer(kStep));
  const int direct = file.traits().direct_file;
  if (direct < 0) {
    return MakeError(ErrorKind::kUnavailable, "this folder has no direct I/O");
  }
  STOWAGE_RETURN_IF_ERROR(copier->Fill(file, 1));
  return RunRace(
      3,
      [&] {
        STOWAGE_RETURN_IF_ERROR(copier->Copy(device, file));
        return copier->Wait();
      },
      [&] {
        for (uint64_t done = 0; done < kGiB; done += kStep) {
          if (pread(direct, host.region().as<void>(), kStep,
                    static_cast<off_t>(file.region().address + done)) !=
              kStep) {
            return ErrnoError("pread");
          }
        }
        return absl::OkStatus();
      });
}

bool failed = false;

void Add(const std::string& name,
         const std::function<absl::StatusOr<Race>()>& run) {
  benchmark::RegisterBenchmark(
      name,
      [run](benchmark::State& state) {
        for (auto _ : state) {
          const absl::StatusOr<Race> race = run();
          if (!race.ok()) {
            failed |= KindOf(race.status()) != ErrorKind::kUnavailable;
            return state.SkipWithMessage(std::string(race.status().message()));
          }
          state.SetIterationTime(race->ours);
          state.counters["other_s"] = race->theirs;
          state.counters["times_faster"] = race->theirs / race->ours;
        }
      })
      ->UseManualTime()
      ->Iterations(1);
}

void AddCases(Gpu& gpu, const std::string& peer) {
  Add("pin_1GiB", [&] { return Pin(gpu); });
  Add("cpu_read", CpuRead);
  for (const bool up : {true, false}) {
    for (uint64_t size = 4096; size <= kGiB; size *= size < 16 * kMiB ? 2 : 4) {
      Add(absl::StrCat(up ? "upload/" : "download/", size),
          [&gpu, size, up] { return PageableCopy(gpu, size, up); });
    }
  }
  Add("disk_to_device_1GiB", DiskToDevice);
  for (const bool used : {false, true}) {
    for (const uint64_t size : {uint64_t{4096}, 16 * kMiB}) {
      Add(absl::StrCat(used ? "used_pair/" : "pair/", size),
          [=] { return Pairs(peer, size, used); });
    }
  }
}

}  // namespace
}  // namespace stowage::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const auto gpu = stowage::bench::Gpu::Open();
  if (!gpu.ok()) {
    std::cerr << "transfer_benchmark: " << gpu.status().message() << '\n';
    return 1;
  }
  stowage::bench::AddCases(**gpu, argc > 1 ? argv[1] : "torch_pinned_peer.so");
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return stowage::bench::failed ? 1 : 0;
}
