// The C++ interface's operations.

#include <array>
#include <filesystem>
#include <optional>

#include "stowage/benchmarks/operations.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/device_memory.h"
#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/runtime/buffer/buffer_arena.h"
#include "stowage/runtime/buffer/file_buffer.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/runtime/tracking/recording.h"
#include "stowage/runtime/tracking/scope.h"
#include "stowage/runtime/tracking/snapshot.h"

namespace stowage::bench {
namespace {

enum Kind : uint8_t { kDevice, kPinned, kSystem, kDisk };
constexpr std::array kKindNames = {"device", "pinned", "system", "disk"};

struct World {
  absl::Status Open(Gpu& gpu, const Scale& scale) {
    bytes = scale.bytes;
    kernel = IdleKernel(gpu);
    STOWAGE_ASSIGN_OR_RETURN(streams, gpu.streams().First(3));
    STOWAGE_ASSIGN_OR_RETURN(device, CudaDevice::Create(0));
    STOWAGE_ASSIGN_OR_RETURN(cuda, CudaStorage::Create(device, streams[0]));
    STOWAGE_ASSIGN_OR_RETURN(borrower, CudaStorage::Create(device, streams[1]));
    STOWAGE_ASSIGN_OR_RETURN(copier, Copier::Create(0, streams[0]));
    storages[kDevice] = cuda;
    STOWAGE_ASSIGN_OR_RETURN(storages[kPinned],
                             PinnedStorage::CreateOnNewPool(0, streams[0]));
    STOWAGE_ASSIGN_OR_RETURN(storages[kSystem], SystemStorage::Create());
    STOWAGE_ASSIGN_OR_RETURN(
        storages[kDisk],
        DiskStorage::Create(std::filesystem::temp_directory_path()));
    for (const Kind kind : {kDevice, kPinned, kSystem, kDisk}) {
      STOWAGE_ASSIGN_OR_RETURN(sources[kind],
                               storages[kind]->AllocBuffer(bytes));
      STOWAGE_ASSIGN_OR_RETURN(targets[kind],
                               storages[kind]->AllocBuffer(bytes));
      STOWAGE_RETURN_IF_ERROR(copier->Fill(sources[kind], 1));
    }
    STOWAGE_ASSIGN_OR_RETURN(arena, BufferArena::Create(targets[kSystem]));
    for (uint32_t i = 0; i < scale.live; ++i) {
      STOWAGE_ASSIGN_OR_RETURN(live.emplace_back(),
                               cuda->Alloc(kLiveBufferBytes));
    }
    STOWAGE_ASSIGN_OR_RETURN(growable,
                             cuda->Alloc(bytes, {.max_size = 2 * bytes}));
    STOWAGE_ASSIGN_OR_RETURN(group, SleepGroup::Create(device, "group"));
    STOWAGE_RETURN_IF_ERROR(
        cuda->Alloc(bytes, {.group = group.get()}).status());
    snapshot = TakeSnapshot(pool());
    return copier->Wait();
  }

  MemoryPool& pool() const { return device->pool(); }
  const StorageHandle& NextLive() { return live[++turn % live.size()]; }

  uint64_t bytes = 0;
  absl::StatusOr<CUfunction> kernel;
  std::vector<CUstream> streams;
  std::shared_ptr<CudaDevice> device;
  std::shared_ptr<CudaStorage> cuda, borrower;
  std::array<std::shared_ptr<Storage>, kKindNames.size()> storages;
  std::array<Buffer, kKindNames.size()> sources, targets;
  std::unique_ptr<Copier> copier;
  std::optional<BufferArena> arena;
  std::vector<StorageHandle> live;
  size_t turn = 0;
  StorageHandle growable;
  std::unique_ptr<SleepGroup> group;
  Snapshot snapshot;
};

using Operations = std::vector<Operation<World>>;

template <typename T>
absl::Status Used(T value) {
  benchmark::DoNotOptimize(value);
  return absl::OkStatus();
}

void AddAllocation(Operations& all) {
  for (const Kind kind : {kDevice, kPinned, kSystem, kDisk}) {
    all.emplace_back(
        absl::StrCat("Alloc, Get, Dealloc and Flush: ", kKindNames[kind]),
        kFixed, [kind](World& w) {
          Storage& storage = *w.storages[kind];
          STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle,
                                   storage.Alloc(w.bytes));
          STOWAGE_RETURN_IF_ERROR(storage.Get(handle).status());
          STOWAGE_RETURN_IF_ERROR(storage.Dealloc(handle.id));
          return storage.Flush();
        });
    all.emplace_back(
        absl::StrCat("AllocBuffer and its free: ", kKindNames[kind]), kFixed,
        [kind](World& w) {
          return w.storages[kind]->AllocBuffer(w.bytes).status();
        });
  }
  all.emplace_back("Get of an old buffer", kFixed,
                   [](World& w) { return w.cuda->Get(w.NextLive()).status(); });
  all.emplace_back("a borrow and its Flush", kFixed, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(w.borrower->Get(w.live[0]).status());
    return w.borrower->Flush();
  });
  all.emplace_back("KernelArguments of 4 handles", kFixed, [](World& w) {
    return w.cuda->KernelArguments({w.live[1], w.live[2], w.live[3], w.live[4]})
        .status();
  });
  all.emplace_back("Launch", kFixed, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(w.kernel.status());
    return Launch(*w.cuda, *w.kernel, {.grid = {1}, .block = {1}}, {w.live[1]});
  });
  all.emplace_back("Malloc and Free", kFixed, [](World& w) {
    STOWAGE_ASSIGN_OR_RETURN(const CUdeviceptr pointer,
                             w.device->Malloc(w.bytes, w.streams[2]));
    return w.device->Free(pointer, w.streams[2]);
  });
  all.emplace_back("Malloc, RecordStream and Free", kFixed, [](World& w) {
    STOWAGE_ASSIGN_OR_RETURN(const CUdeviceptr pointer,
                             w.device->Malloc(w.bytes, w.streams[2]));
    STOWAGE_RETURN_IF_ERROR(w.device->RecordStream(pointer, w.streams[1]));
    return w.device->Free(pointer, w.streams[2]);
  });
  all.emplace_back("a new CudaStorage", kFixed, [](World& w) {
    return CudaStorage::Create(w.device, w.streams[1]).status();
  });
  all.emplace_back("a new CudaDevice", kFixed,
                   [](World&) { return CudaDevice::Create(0).status(); });
}

void AddPoolAndTracking(Operations& all) {
  all.emplace_back("statistics", kFixed,
                   [](World& w) { return Used(w.pool().statistics()); });
  all.emplace_back("SetLimit and ResetPeaks", kFixed, [](World& w) {
    w.pool().ResetPeaks();
    return w.pool().SetLimit(kNoLimit);
  });
  all.emplace_back("Trim with nothing to give", kFixed,
                   [](World& w) { return w.pool().Trim(); });
  all.emplace_back("Preallocate and Trim", kPerByte, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(
        w.pool().Preallocate(w.pool().statistics().held_bytes + w.bytes));
    return w.pool().Trim();
  });
  all.emplace_back("QueryDeviceMemory", kFixed,
                   [](World&) { return QueryDeviceMemory(0).status(); });
  all.emplace_back("a MemoryScope and its metrics", kFixed, [](World& w) {
    return Used(MemoryScope(w.pool(), "step", nullptr).metrics());
  });
  all.emplace_back(
      "StartRecording and StopRecording", kPerBuffer, [](World& w) {
        STOWAGE_RETURN_IF_ERROR(StartRecording(w.pool(), "/dev/null"));
        return StopRecording(w.pool());
      });
  all.emplace_back("TakeSnapshot", kPerBuffer,
                   [](World& w) { return Used(TakeSnapshot(w.pool())); });
  all.emplace_back("LiveBufferReport", kPerBuffer,
                   [](World& w) { return Used(LiveBufferReport(w.snapshot)); });
  all.emplace_back("PyTorchJson", kPerBuffer,
                   [](World& w) { return Used(PyTorchJson(w.snapshot)); });
}

void AddBuffers(Operations& all) {
  for (const Kind kind : {kDevice, kPinned, kSystem, kDisk}) {
    all.emplace_back(
        absl::StrCat("Fill: ", kKindNames[kind]), kPerByte, [kind](World& w) {
          STOWAGE_RETURN_IF_ERROR(w.copier->Fill(w.targets[kind], 2));
          return w.copier->Wait();
        });
  }
  const std::pair<Kind, Kind> routes[] = {
      {kDevice, kDevice}, {kPinned, kDevice}, {kDevice, kPinned},
      {kSystem, kDevice}, {kDevice, kSystem}, {kDisk, kDevice},
      {kDevice, kDisk},   {kSystem, kSystem}};
  for (const auto& route : routes) {
    all.emplace_back(absl::StrCat("Copy: ", kKindNames[route.first], " to ",
                                  kKindNames[route.second]),
                     kPerByte, [route](World& w) {
                       STOWAGE_RETURN_IF_ERROR(w.copier->Copy(
                           w.targets[route.second], w.sources[route.first]));
                       return w.copier->Wait();
                     });
  }
  all.emplace_back("a new Copier", kFixed, [](World& w) {
    return Copier::Create(0, w.streams[1]).status();
  });
  all.emplace_back("Buffer::Slice", kFixed, [](World& w) {
    return w.sources[kDevice].Slice(256, 256).status();
  });
  all.emplace_back("BufferArena::Alloc and its free", kFixed, [](World& w) {
    return w.arena->Alloc(w.bytes / 2).status();
  });
  all.emplace_back("MapBuffer", kFixed, [](World& w) {
    return MapBuffer(w.sources[kDisk]).status();
  });
}

void AddReshaping(Operations& all) {
  all.emplace_back("Compact with nothing to move", kPerBuffer,
                   [](World& w) { return w.cuda->Compact(); });
  all.emplace_back("Resize to double and back", kPerByte, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(
        w.cuda->Resize(w.growable.id, 2 * w.bytes).status());
    STOWAGE_RETURN_IF_ERROR(w.cuda->Resize(w.growable.id, w.bytes).status());
    return w.cuda->Flush();
  });
  all.emplace_back(
      "AllocBuffer and its free: in a SleepGroup", kFixed, [](World& w) {
        return w.cuda->AllocBuffer(w.bytes, {.group = w.group.get()}).status();
      });
  all.emplace_back("Sleep and Wake: discarding", kPerByte, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(w.group->Sleep(nullptr));
    return w.group->Wake();
  });
  for (const Kind kind : {kPinned, kDisk}) {
    all.emplace_back(
        absl::StrCat("Sleep and Wake: ", kKindNames[kind]), kPerByte,
        [kind](World& w) {
          STOWAGE_RETURN_IF_ERROR(w.group->Sleep(w.storages[kind].get()));
          return w.group->Wake();
        });
  }
}

}  // namespace

void RegisterCppOperations(Gpu& gpu) {
  Operations all;
  AddAllocation(all);
  AddPoolAndTracking(all);
  AddBuffers(all);
  AddReshaping(all);
  RegisterOperations(gpu, "C++", all);
}

}  // namespace stowage::bench
