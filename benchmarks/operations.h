// Times public operations at three scales, for operations.py.

#ifndef STOWAGE_BENCHMARKS_OPERATIONS_H_
#define STOWAGE_BENCHMARKS_OPERATIONS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "stowage/benchmarks/gpu.h"

namespace stowage::bench {

// An operation works on `bytes`, in a pool that has `live` small buffers.
struct Scale {
  const char* name;
  uint32_t live;
  uint64_t bytes;
};

inline constexpr uint64_t kLiveBufferBytes = 4096;
inline constexpr Scale kScales[] = {{"small", 10, 4 << 10},
                                    {"usual", 10'000, 16 << 20},
                                    {"tenfold", 100'000, 160 << 20}};

// What an operation's time may grow with.
inline constexpr char kFixed[] = "nothing";
inline constexpr char kPerBuffer[] = "buffers";
inline constexpr char kPerByte[] = "bytes";

// `run` leaves its `World` as it found it, so that it can be repeated.
template <typename World>
struct Operation {
  std::string name;
  const char* grows_with;
  std::function<absl::Status(World&)> run;
};

// Registers "<interface>/<name>/<grows_with>/<scale>" for each operation and
// scale. A world's Open(gpu, scale) is called just before its first use.
template <typename World>
void RegisterOperations(Gpu& gpu, const char* interface,
                        const std::vector<Operation<World>>& operations) {
  struct Current {
    const Scale* scale = nullptr;
    std::unique_ptr<World> world;
    absl::Status status;
  };
  const auto current = std::make_shared<Current>();
  for (const Scale& scale : kScales) {
    for (const Operation<World>& operation : operations) {
      const auto time = [&gpu, &scale, current,
                         run = operation.run](benchmark::State& state) {
        if (std::exchange(current->scale, &scale) != &scale) {
          current->world = std::make_unique<World>();
          current->status = current->world->Open(gpu, scale);
        }
        // The first run only warms up.
        absl::Status status =
            current->status.ok() ? run(*current->world) : current->status;
        while (status.ok() && state.KeepRunning())
          status = run(*current->world);
        if (!status.ok()) state.SkipWithError(std::string(status.message()));
      };
      benchmark::RegisterBenchmark(
          absl::StrCat(interface, "/", operation.name, "/",
                       operation.grows_with, "/", scale.name),
          time)
          ->UseRealTime();
    }
  }
}

void RegisterCppOperations(Gpu& gpu);
void RegisterCOperations(Gpu& gpu);

// A kernel that takes one pointer and does nothing. It stays loaded.
absl::StatusOr<CUfunction> IdleKernel(const Gpu& gpu);

}  // namespace stowage::bench

#endif  // STOWAGE_BENCHMARKS_OPERATIONS_H_
