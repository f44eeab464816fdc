// What tracking adds to Alloc, Get, Dealloc and Flush. Needs no GPU.

#include <memory>
#include <optional>

#include "benchmark/benchmark.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/runtime/tracking/recording.h"
#include "stowage/runtime/tracking/scope.h"

namespace stowage {
namespace {

enum class Tracking { kOff, kOffAgain, kScope, kRecording };

void Pair(benchmark::State& state, Tracking tracking) {
  const std::unique_ptr<SystemStorage> storage =
      SystemStorage::Create().value();
  std::optional<MemoryScope> scope;
  if (tracking == Tracking::kScope || tracking == Tracking::kOffAgain) {
    scope.emplace(storage->pool(), "step", nullptr);
  }
  if (tracking == Tracking::kOffAgain) scope.reset();
  bool ok = tracking != Tracking::kRecording ||
            StartRecording(storage->pool(), "/dev/null").ok();
  for ([[maybe_unused]] auto iteration : state) {
    const StorageHandle handle = storage->Alloc(4096).value();
    ok &= storage->Get(handle).ok() && storage->Dealloc(handle.id).ok() &&
          storage->Flush().ok();
  }
  if (!ok) state.SkipWithError("a call failed");
}

BENCHMARK_CAPTURE(Pair, off, Tracking::kOff);
BENCHMARK_CAPTURE(Pair, off_again, Tracking::kOffAgain);
BENCHMARK_CAPTURE(Pair, scope, Tracking::kScope);
BENCHMARK_CAPTURE(Pair, recording, Tracking::kRecording);

}  // namespace
}  // namespace stowage
