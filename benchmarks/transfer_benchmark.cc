// Pinning and copies, each beside what a runtime would otherwise call.
//
//   transfer_benchmark [TORCH_PINNED_PEER]
//
// Prints a Markdown table of medians; the two sides of a case take turns. The
// file of the disk case goes in the current folder.

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmark/benchmark.h"
#include "stowage/benchmarks/find_function.h"
#include "stowage/benchmarks/gpu.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

using Side = std::function<absl::Status()>;

// Median seconds.
struct Race {
  double speedup() const { return theirs / ours; }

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
  void (*torch_pairs)(size_t, size_t, bool) = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      FindFunction(peer, "stowage_benchmark_torch_pinned", torch_pairs));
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
  decltype(cuMemcpy)* copy = nullptr;
  STOWAGE_RETURN_IF_ERROR(FindFunction(kDriverLibrary, "cuMemcpy", copy));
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

std::string FormatSeconds(double seconds) {
  double count = seconds * 1e9;
  for (const char* unit : {"ns", "µs", "ms"}) {
    if (count < 999.5) return absl::StrFormat("%.3g %s", count, unit);
    count /= 1e3;
  }
  return absl::StrFormat("%.3g s", count);
}

// A case that this machine cannot run is no failure.
bool failed = false;

void PrintRow(const std::string& name, const char* other,
              const absl::StatusOr<Race>& race) {
  if (race.ok()) {
    std::cout << absl::StreamFormat(
        "| %s | %s | %s | %s | %.2fx |\n", name, FormatSeconds(race->ours),
        other, FormatSeconds(race->theirs), race->speedup());
  } else {
    failed |= KindOf(race.status()) != ErrorKind::kUnavailable;
    std::cout << "| " << name << " | not measured | | | |\n";
    std::cerr << name << ": " << race.status().message() << '\n';
  }
  std::cout.flush();
}

// Of the sizes from 4 KiB to 1 GiB, shows two and the one that fares worst.
void PrintCopies(Gpu& gpu, bool up) {
  const char* const other = up ? "`cuMemcpy` and a wait" : "`cuMemcpy`";
  std::optional<Race> worst;
  std::string worst_name;
  for (uint64_t size = 4096; size <= kGiB; size *= size < 16 * kMiB ? 2 : 4) {
    const std::string name = absl::StrCat(
        "pageable ", up ? "upload" : "download", ", ", FormatBytes(size));
    const absl::StatusOr<Race> race = PageableCopy(gpu, size, up);
    if (!race.ok()) return PrintRow(name, other, race);
    if (size == 16 * kMiB || size == kGiB) PrintRow(name, other, race);
    if (!worst || race->speedup() < worst->speedup()) {
      worst = *race;
      worst_name = name + ": the worst size";
    }
  }
  if (worst) PrintRow(worst_name, other, *worst);
}

void PrintTable(Gpu& gpu, const std::string& peer) {
  std::cout << "| case | Stowage | beside | its time | that / Stowage's |\n"
               "| --- | --- | --- | --- | --- |\n";
  PrintRow("pin 1 GiB", "`cuMemHostAlloc`", Pin(gpu));
  PrintRow("CPU reads 256 MiB of pinned memory", "pageable memory", CpuRead());
  for (const bool up : {true, false}) PrintCopies(gpu, up);
  PrintRow("disk to device, 1 GiB", "direct reads of 16 MiB into host memory",
           DiskToDevice());
  for (const bool used : {false, true}) {
    for (const uint64_t size : {uint64_t{4096}, 16 * kMiB}) {
      PrintRow(absl::StrCat("pinned pair", used ? " that waits, " : ", ",
                            FormatBytes(size)),
               used ? "PyTorch's pinned cache with `record_event`"
                    : "PyTorch's pinned cache",
               Pairs(peer, size, used));
    }
  }
}

}  // namespace
}  // namespace stowage::bench

int main(int argc, char** argv) {
  const std::string peer = argc > 1 ? argv[1] : "torch_pinned_peer.so";
  if (argc > 2 || peer.starts_with('-')) {
    std::cerr << "usage: transfer_benchmark [TORCH_PINNED_PEER]\n";
    return 2;
  }
  const auto gpu = stowage::bench::Gpu::Open();
  if (!gpu.ok()) {
    std::cerr << "transfer_benchmark: " << gpu.status().message() << '\n';
    return 1;
  }
  stowage::bench::PrintTable(**gpu, peer);
  return stowage::bench::failed ? 1 : 0;
}
