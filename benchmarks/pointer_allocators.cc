// The allocators of allocator.h that hand out pointers.

#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/benchmarks/allocator.h"
#include "stowage/benchmarks/baseline.h"
#include "stowage/benchmarks/find_function.h"
#include "stowage/benchmarks/peers/peer.h"
#include "stowage/runtime/error.h"

namespace stowage::bench {
namespace {

struct PointerCalls {
  struct Buffer {
    void* pointer;
    uint64_t size;
  };

  absl::Status Allocate(uint32_t stream, uint64_t size, Buffer& buffer) const {
    buffer = {allocate(size, device, streams[stream]), size};
    if (buffer.pointer == nullptr && size != 0) [[unlikely]] {
      return Failed(size);
    }
    return absl::OkStatus();
  }

  absl::Status Free(uint32_t stream, const Buffer& buffer) const {
    free(buffer.pointer, buffer.size, device, streams[stream]);
    return absl::OkStatus();
  }

  static uint64_t Address(const TraceEvent& /*allocation*/,
                          const Buffer& buffer) {
    return reinterpret_cast<uint64_t>(buffer.pointer);
  }

  [[gnu::noinline]] static absl::Status Failed(uint64_t size) {
    return MakeError(ErrorKind::kOutOfMemory,
                     absl::StrCat("could not allocate ", FormatBytes(size)));
  }

  decltype(Peer::allocate) allocate;
  decltype(Peer::free) free;
  int device;
  const CUstream* streams;
};

class PeerPool final : public Pool {
 public:
  PeerPool(const Peer& peer, int device, std::vector<CUstream> streams)
      : peer_(peer), device_(device), streams_(std::move(streams)) {}
  ~PeerPool() override { peer_.close(); }

  std::unique_ptr<TracePlayer> NewPlayer(uint32_t slots) override {
    return std::make_unique<TracePlayerFor<PointerCalls>>(
        PointerCalls{peer_.allocate, peer_.free, device_, streams_.data()},
        slots);
  }

  absl::Status Trim() override {
    if (peer_.trim != nullptr) peer_.trim();
    return absl::OkStatus();
  }

 private:
  const Peer peer_;
  const int device_;
  const std::vector<CUstream> streams_;
};

Allocator PeerAllocator(Gpu* gpu, const Peer& peer) {
  const auto open =
      [gpu, peer](uint32_t count,
                  uint64_t capacity) -> absl::StatusOr<std::unique_ptr<Pool>> {
    std::vector<CUstream> streams(count);
    int device = 0;
    if (gpu != nullptr) {
      STOWAGE_ASSIGN_OR_RETURN(streams, gpu->streams().First(count));
      device = gpu->context().device();
    }
    if (!peer.open(device, capacity)) {
      return MakeError(ErrorKind::kUnavailable, "the peer did not start");
    }
    return std::make_unique<PeerPool>(peer, device, std::move(streams));
  };
  return {.open = open, .preallocates = peer.preallocates, .gpu = gpu};
}

bool AlwaysOpen(int /*device*/, size_t /*capacity*/) { return true; }

}  // namespace

Allocator DriverPoolAllocator(Gpu& gpu) {
  // A Peer's functions have no argument for their state.
  static const Gpu* owner;
  static DriverPool* pool;
  owner = &gpu;
  const auto open = [](int, size_t) {
    absl::StatusOr<std::unique_ptr<DriverPool>> created =
        DriverPool::Create(*owner);
    if (!created.ok()) std::cerr << created.status().message() << "\n";
    pool = created.ok() ? created->release() : nullptr;
    return created.ok();
  };
  const auto allocate = [](size_t size, int, CUstream stream) {
    CUdeviceptr pointer = 0;
    const CUresult result = pool->driver.MemAllocFromPoolAsync(
        &pointer, size, pool->handle, stream);
    return result == CUDA_SUCCESS ? reinterpret_cast<void*>(pointer) : nullptr;
  };
  const auto free = [](void* pointer, size_t, int, CUstream stream) {
    pool->driver.MemFreeAsync(reinterpret_cast<CUdeviceptr>(pointer), stream);
  };
  const auto trim = [] {
    pool->driver.CtxSynchronize();
    pool->driver.MemPoolTrimTo(pool->handle, 0);
  };
  return PeerAllocator(&gpu, {open, [] { delete pool; }, allocate, free,
                              /*preallocates=*/false, trim});
}

absl::StatusOr<Allocator> PointerAllocator(Gpu& gpu,
                                           const std::string& library) {
  Peer peer = {.open = AlwaysOpen};
  STOWAGE_RETURN_IF_ERROR(
      FindFunction(library, "stowage_empty_cache", peer.close));
  STOWAGE_RETURN_IF_ERROR(
      FindFunction(library, "stowage_malloc", peer.allocate));
  STOWAGE_RETURN_IF_ERROR(FindFunction(library, "stowage_free", peer.free));
  peer.trim = peer.close;
  return PeerAllocator(&gpu, peer);
}

absl::StatusOr<Allocator> PlugInAllocator(Gpu& gpu, const std::string& library,
                                          const std::string& name) {
  decltype(stowage_benchmark_peer)* find_peer = nullptr;
  STOWAGE_RETURN_IF_ERROR(
      FindFunction(library, "stowage_benchmark_peer", find_peer));
  const Peer* peer = find_peer(name.c_str());
  if (peer == nullptr) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(library, " has no peer named ", name));
  }
  return PeerAllocator(&gpu, *peer);
}

Allocator IdleAllocator() {
  static char byte;
  return PeerAllocator(
      nullptr,
      {AlwaysOpen, [] {}, [](size_t, int, CUstream) -> void* { return &byte; },
       [](void*, size_t, int, CUstream) {}});
}

}  // namespace stowage::bench
