#include "stowage/integrations/c/buffer_sources.h"

#include <pthread.h>

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/pool.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/pool/fork.h"
#include "stowage/runtime/system_storage.h"

namespace stowage::c {
namespace {

struct Source {
  ~Source() {
    storage.reset();
    if (stream) stream->context().driver().StreamDestroy(stream->handle());
  }

  // Null unless a GPU reaches the memory.
  std::unique_ptr<CudaStream> stream;
  std::unique_ptr<Storage> storage;
  // Recursive, because a buffer may end within a call on its storage.
  std::recursive_mutex mutex;
  // A forked child may have inherited the mutex locked.
  ProcessMark process;
};

// One of a thread's nested calls of WithStorageOf.
struct Turn {
  Source* source;
  const Turn* outer;
};
constinit thread_local const Turn* innermost_turn = nullptr;

// Sources that have opened are never removed.
struct Registry {
  // A fork waits for this, so it is held only to look up or to add.
  std::mutex mutex;
  std::map<std::string, std::unique_ptr<Source>> by_name;
  std::map<const MemoryPool*, Source*> by_pool;
};

Registry& TheRegistry() {
  static auto* const registry = [] {
    const auto unlock = [] { TheRegistry().mutex.unlock(); };
    auto* const made = new Registry;
    pthread_atfork([] { TheRegistry().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return *registry;
}

absl::StatusOr<Source*> FindOrOpen(
    const std::string& name, absl::FunctionRef<absl::Status(Source&)> open) {
  Registry& registry = TheRegistry();
  {
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.by_name.find(name);
    if (found != registry.by_name.end()) return found->second.get();
  }
  auto source = std::make_unique<Source>();
  STOWAGE_RETURN_IF_ERROR(open(*source));
  const std::lock_guard lock(registry.mutex);
  // Another thread may have been first.
  Source* const kept =
      registry.by_name.try_emplace(name, std::move(source)).first->second.get();
  registry.by_pool[&kept->storage->pool()] = kept;
  return kept;
}

template <typename GpuStorage>
absl::StatusOr<Source*> GpuSource(StorageKind kind) {
  return FindOrOpen(kind.ToString(), [&](Source& source) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const Context* context, Context::Get(kind.device));
    const ScopedContext current(*context);
    STOWAGE_RETURN_IF_ERROR(current.status());
    const Driver& driver = context->driver();
    CUstream stream = nullptr;
    STOWAGE_RETURN_IF_ERROR(
        CudaStatus(driver, driver.StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                   "cuStreamCreate"));
    source.stream = std::make_unique<CudaStream>(*context, stream);
    STOWAGE_ASSIGN_OR_RETURN(source.storage,
                             GpuStorage::Create(kind.device, stream));
    return absl::OkStatus();
  });
}

absl::StatusOr<Source*> SourceOf(const MemoryPool* pool) {
  {
    Registry& registry = TheRegistry();
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.by_pool.find(pool);
    if (found != registry.by_pool.end()) return found->second;
  }
  if (const CudaDevice* device = DeviceOf(pool)) {
    return GpuSource<CudaStorage>(
        StorageKind::Device(device->context().device()));
  }
  return MakeError(ErrorKind::kInvalidArgument,
                   "buffers come from a device's pool, or from the system, "
                   "pinned or disk pool; not from a storage's own");
}

absl::Status Deliver(const absl::StatusOr<Source*>& source,
                     stowage_pool*& pool) {
  if (!source.ok()) return source.status();
  pool = ToC((*source)->storage->pool());
  return absl::OkStatus();
}

}  // namespace

absl::Status WithStorageOf(const MemoryPool* pool,
                           absl::FunctionRef<absl::Status(Storage&)> use) {
  STOWAGE_ASSIGN_OR_RETURN(Source* const source, SourceOf(pool));
  if (source->process.inherited()) return InheritedError();
  const std::lock_guard lock(source->mutex);
  const Turn turn{source, innermost_turn};
  innermost_turn = &turn;
  const absl::Cleanup done = [&] { innermost_turn = turn.outer; };
  return use(*source->storage);
}

// NOLINTNEXTLINE(misc-no-recursion): once for each turn.
void WithStoragesReleased(absl::FunctionRef<void()> call) {
  const Turn* const turn = innermost_turn;
  if (turn == nullptr) return call();
  innermost_turn = turn->outer;
  turn->source->mutex.unlock();
  const absl::Cleanup resume = [&] {
    turn->source->mutex.lock();
    innermost_turn = turn;
  };
  WithStoragesReleased(call);
}

absl::Status WithCudaStorageOf(
    const MemoryPool* pool, absl::FunctionRef<absl::Status(CudaStorage&)> use) {
  return WithStorageOf(pool, [&](Storage& storage) {
    if (storage.kind().type == StorageKind::Type::kDevice) {
      return use(static_cast<CudaStorage&>(storage));
    }
    return MakeError(ErrorKind::kInvalidArgument,
                     "only a device's pool has buffers that grow, sleep or "
                     "are shared");
  });
}

absl::StatusOr<CudaStream*> BufferStream(int device) {
  STOWAGE_RETURN_IF_ERROR(OpenDevice(device).status());
  STOWAGE_ASSIGN_OR_RETURN(Source* const source,
                           GpuSource<CudaStorage>(StorageKind::Device(device)));
  return source->stream.get();
}

}  // namespace stowage::c

using stowage::c::Deliver;
using stowage::c::FindOrOpen;
using stowage::c::Guard;
using stowage::c::Source;

stowage_status stowage_system_pool(stowage_pool** pool) {
  const auto open = [](Source& source) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(source.storage, stowage::SystemStorage::Create());
    return absl::OkStatus();
  };
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    return Deliver(FindOrOpen("system", open), *pool);
  });
}

stowage_status stowage_pinned_pool(int device, stowage_pool** pool) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    return Deliver(stowage::c::GpuSource<stowage::PinnedStorage>(
                       stowage::StorageKind::Pinned(device)),
                   *pool);
  });
}

stowage_status stowage_disk_pool(const char* directory, stowage_pool** pool) {
  const auto open = [&](Source& source) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(source.storage,
                             stowage::DiskStorage::Create(directory));
    return absl::OkStatus();
  };
  return Guard([&] {
    STOWAGE_REQUIRE(directory);
    STOWAGE_REQUIRE(pool);
    // A path that does not resolve gives a name that no source has, and opening
    // it then names the cause.
    std::error_code unresolved;
    const auto path = std::filesystem::canonical(directory, unresolved);
    return Deliver(FindOrOpen(absl::StrCat("disk:", path.native()), open),
                   *pool);
  });
}

stowage_status stowage_buffer_stream(int device, CUstream* stream) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(stream);
    STOWAGE_ASSIGN_OR_RETURN(const auto* own, stowage::c::BufferStream(device));
    *stream = own->handle();
    return absl::OkStatus();
  });
}
