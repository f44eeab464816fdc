// The allocators of allocator.h that hand out handles.

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "stowage/benchmarks/allocator.h"
#include "stowage/benchmarks/baseline.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/open_storages.h"
#include "stowage/tools/timing.h"

namespace stowage::bench {
namespace {

template <typename Storage>
class HandlePool final : public Pool {
 public:
  explicit HandlePool(Storages<Storage> storages)
      : storages_(std::move(storages)) {}

  std::unique_ptr<TracePlayer> NewPlayer(uint32_t slots) override {
    return NewHandlePlayer(storages_, slots);
  }

  absl::Status Trim() override {
    if constexpr (kIsStowage) {
      return storages_[0]->pool().Trim();
    } else {
      return absl::OkStatus();
    }
  }

  std::optional<Statistics> statistics() override {
    if constexpr (kIsStowage) {
      return storages_[0]->pool().statistics();
    } else {
      return std::nullopt;
    }
  }

  absl::StatusOr<double> TimeCall(HandleCall call) override {
    Storage& storage = *storages_[0];
    std::vector<StorageHandle> handles(1000);
    double nanoseconds = 0;
    const auto stage = [&](HandleCall name, const auto& body) {
      const Stopwatch watch;
      absl::Status status = body();
      if (name == call) nanoseconds = watch.nanoseconds();
      return status;
    };
    const auto for_each = [&](HandleCall name, const auto& body) {
      return stage(name, [&] {
        for (StorageHandle& handle : handles) {
          STOWAGE_RETURN_IF_ERROR(body(handle));
        }
        return absl::OkStatus();
      });
    };

    STOWAGE_RETURN_IF_ERROR(
        for_each(HandleCall::kAlloc, [&](StorageHandle& handle) {
          STOWAGE_ASSIGN_OR_RETURN(handle, storage.Alloc(1024));
          return absl::OkStatus();
        }));
    std::ranges::shuffle(handles, random_);
    STOWAGE_RETURN_IF_ERROR(
        for_each(HandleCall::kGet, [&](const StorageHandle& handle) {
          STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource,
                                   storage.Get(handle));
          UseResource(resource);
          return absl::OkStatus();
        }));
    STOWAGE_RETURN_IF_ERROR(
        for_each(HandleCall::kDealloc, [&](const StorageHandle& handle) {
          return storage.Dealloc(handle.id);
        }));
    STOWAGE_RETURN_IF_ERROR(
        stage(HandleCall::kFlush, [&] { return storage.Flush(); }));
    return nanoseconds / handles.size();
  }

 private:
  static constexpr bool kIsStowage =
      requires(Storage& storage) { storage.pool(); };

  const Storages<Storage> storages_;
  std::mt19937 random_;
};

template <typename Storage>
absl::StatusOr<std::unique_ptr<Pool>> PoolOf(
    absl::StatusOr<Storages<Storage>> storages) {
  STOWAGE_RETURN_IF_ERROR(storages.status());
  return std::make_unique<HandlePool<Storage>>(*std::move(storages));
}

}  // namespace

absl::StatusOr<double> Pool::TimeCall(HandleCall /*call*/) {
  return MakeError(ErrorKind::kInvalidArgument, "the allocator has no handles");
}

Allocator SystemAllocator() {
  return {.open = [](uint32_t streams, uint64_t /*capacity*/) {
    return PoolOf(OpenSimulatedStorages(streams));
  }};
}

Allocator HandleAllocator(Gpu& gpu) {
  const auto open =
      [&gpu](uint32_t count,
             uint64_t /*capacity*/) -> absl::StatusOr<std::unique_ptr<Pool>> {
    STOWAGE_ASSIGN_OR_RETURN(const std::vector<CUstream> streams,
                             gpu.streams().First(count));
    return PoolOf(OpenCudaStorages(gpu.context().device(), streams));
  };
  return {.open = open, .gpu = &gpu};
}

Allocator BaselineAllocator(Gpu& gpu) {
  const auto open = [&gpu](uint32_t streams, uint64_t /*capacity*/) {
    return PoolOf(OpenBaselineStorages(gpu, streams));
  };
  return {.open = open, .gpu = &gpu};
}

}  // namespace stowage::bench
