// The C interface's operations.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <initializer_list>

#include "absl/cleanup/cleanup.h"
#include "stowage/benchmarks/operations.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/error.h"

namespace stowage::bench {
namespace {

// The calls in a braced list are made in order. Fails if any of them did.
absl::Status Outcome(std::initializer_list<stowage_status> statuses) {
  for (const stowage_status status : statuses) {
    if (status != STOWAGE_OK)
      return absl::UnknownError(stowage_last_error().message);
  }
  return absl::OkStatus();
}

// For a function that tells of a failure only by a null pointer.
stowage_status Made(const void* pointer) {
  return pointer != nullptr ? STOWAGE_OK : STOWAGE_OTHER_ERROR;
}

struct World {
  ~World() {
    stowage_graph_heap_destroy(heap);
    stowage_buffer_destroy(on_device);
    stowage_buffer_destroy(on_host);
    stowage_storage_destroy(storage);
    stowage_sleep_group_destroy(group);
    for (const int socket : sockets) close(socket);
  }

  absl::Status Open(Gpu& gpu, const Scale& scale) {
    bytes = scale.bytes;
    kernel = IdleKernel(gpu);
    STOWAGE_ASSIGN_OR_RETURN(streams, gpu.streams().First(3));
    STOWAGE_RETURN_IF_ERROR(Outcome(
        {stowage_device_pool(0, &pool), stowage_pinned_pool(0, &pinned_pool),
         stowage_cuda_storage_create(0, streams[0], 256, &storage),
         stowage_alloc(storage, bytes, &source),
         stowage_alloc(storage, bytes, &target),
         stowage_buffer_create(pool, bytes, &on_device),
         stowage_buffer_create(pinned_pool, bytes, &on_host),
         stowage_graph_heap_create(0, &heap)}));
    STOWAGE_RETURN_IF_ERROR(
        Outcome({stowage_sleep_group_create(0, "group", &group)}));
    const stowage_placement to_grow = {.max_size = 2 * bytes};
    const stowage_placement to_sleep = {.group = group};
    const stowage_placement to_share = {.shareable = 1};
    stowage_handle sleeper;
    STOWAGE_RETURN_IF_ERROR(
        Outcome({stowage_alloc_placed(storage, bytes, &to_grow, &growable),
                 stowage_alloc_placed(storage, bytes, &to_sleep, &sleeper),
                 stowage_alloc_placed(storage, bytes, &to_share, &shareable)}));
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0)
      return ErrnoError("socketpair");
    for (uint32_t i = 0; i < scale.live; ++i) {
      stowage_handle handle;
      STOWAGE_RETURN_IF_ERROR(
          Outcome({stowage_alloc(storage, kLiveBufferBytes, &handle)}));
    }
    return absl::OkStatus();
  }

  uint64_t bytes = 0;
  absl::StatusOr<CUfunction> kernel;
  std::vector<CUstream> streams;
  stowage_pool* pool = nullptr;
  stowage_pool* pinned_pool = nullptr;
  stowage_storage* storage = nullptr;
  stowage_handle source = {}, target = {}, growable = {}, shareable = {};
  stowage_sleep_group* group = nullptr;
  std::array<int, 2> sockets = {-1, -1};
  stowage_buffer* on_device = nullptr;
  stowage_buffer* on_host = nullptr;
  stowage_graph_heap* heap = nullptr;
};

using Operations = std::vector<Operation<World>>;

void AddAllocation(Operations& all) {
  all.emplace_back("alloc, get, dealloc and flush", kFixed, [](World& w) {
    stowage_handle handle = {};
    stowage_resource resource;
    return Outcome({stowage_alloc(w.storage, w.bytes, &handle),
                    stowage_get(w.storage, handle, &resource),
                    stowage_dealloc(w.storage, handle.id),
                    stowage_flush(w.storage)});
  });
  all.emplace_back("launch", kFixed, [](World& w) {
    STOWAGE_RETURN_IF_ERROR(w.kernel.status());
    const stowage_launch_shape shape = {{1, 1, 1}, {1, 1, 1}, 0};
    const stowage_argument argument = {STOWAGE_ARGUMENT_HANDLE,
                                       {.handle = w.source}};
    return Outcome(
        {stowage_launch(w.storage, *w.kernel, &shape, &argument, 1)});
  });
  all.emplace_back("malloc and free", kFixed, [](World& w) {
    void* const pointer = stowage_malloc(w.bytes, 0, w.streams[2]);
    stowage_free(pointer, w.bytes, 0, w.streams[2]);
    return Outcome({Made(pointer)});
  });
  all.emplace_back("graph_heap_malloc and free", kFixed, [](World& w) {
    void* const pointer =
        stowage_graph_heap_malloc(w.heap, w.bytes, w.streams[2]);
    return Outcome({Made(pointer), stowage_graph_heap_free(w.heap, pointer)});
  });
}

void AddPoolAndTracking(Operations& all) {
  all.emplace_back("pool_statistics", kFixed, [](World& w) {
    stowage_statistics statistics;
    return Outcome({stowage_pool_statistics(w.pool, &statistics)});
  });
  all.emplace_back("pool_trim with nothing to give", kFixed, [](World& w) {
    return Outcome({stowage_pool_trim(w.pool)});
  });
  all.emplace_back("a scope and its metrics", kFixed, [](World& w) {
    stowage_scope* scope = nullptr;
    stowage_scope_metrics metrics;
    const absl::Cleanup end = [&] { stowage_scope_end(scope); };
    return Outcome(
        {stowage_scope_begin(w.pool, "step", nullptr, nullptr, &scope),
         stowage_scope_read(scope, &metrics)});
  });
  all.emplace_back("pool_snapshot and its segments", kPerBuffer, [](World& w) {
    stowage_snapshot* snapshot = nullptr;
    const stowage_segment* segments = nullptr;
    size_t count = 0;
    const absl::Cleanup destroy = [&] { stowage_snapshot_destroy(snapshot); };
    return Outcome({stowage_pool_snapshot(w.pool, &snapshot),
                    stowage_snapshot_segments(snapshot, &segments, &count)});
  });
}

void AddCopies(Operations& all) {
  all.emplace_back("fill and wait", kPerByte, [](World& w) {
    return Outcome(
        {stowage_fill(w.storage, w.source, 1), stowage_wait(w.storage)});
  });
  all.emplace_back("copy and wait", kPerByte, [](World& w) {
    return Outcome(
        {stowage_copy(w.storage, w.target, w.source), stowage_wait(w.storage)});
  });
  all.emplace_back("read, write and wait: pinned", kPerByte, [](World& w) {
    return Outcome({stowage_read(w.storage, w.on_host, w.source),
                    stowage_write(w.storage, w.target, w.on_host),
                    stowage_wait(w.storage)});
  });
  all.emplace_back("buffer_create and destroy", kFixed, [](World& w) {
    stowage_buffer* buffer = nullptr;
    const absl::Cleanup destroy = [&] { stowage_buffer_destroy(buffer); };
    return Outcome({stowage_buffer_create(w.pool, w.bytes, &buffer)});
  });
  all.emplace_back("buffer_create, lend and destroy", kFixed, [](World& w) {
    stowage_buffer* buffer = nullptr;
    const absl::Cleanup destroy = [&] { stowage_buffer_destroy(buffer); };
    return Outcome({stowage_buffer_create(w.pool, w.bytes, &buffer),
                    stowage_buffer_lend(buffer, w.streams[1])});
  });
  all.emplace_back("buffer_fill", kPerByte, [](World& w) {
    return Outcome({stowage_buffer_fill(w.on_device, 1)});
  });
  all.emplace_back("buffer_copy: pinned to device", kPerByte, [](World& w) {
    return Outcome({stowage_buffer_copy(w.on_device, w.on_host)});
  });
}

void AddReshaping(Operations& all) {
  all.emplace_back("compact with nothing to move", kPerBuffer, [](World& w) {
    return Outcome({stowage_compact(w.storage)});
  });
  all.emplace_back("resize to double and back", kPerByte, [](World& w) {
    return Outcome(
        {stowage_resize(w.storage, w.growable.id, 2 * w.bytes, &w.growable),
         stowage_resize(w.storage, w.growable.id, w.bytes, &w.growable),
         stowage_flush(w.storage)});
  });
  all.emplace_back("sleep and wake: pinned", kPerByte, [](World& w) {
    return Outcome(
        {stowage_sleep(w.group, w.pinned_pool), stowage_wake(w.group)});
  });
  all.emplace_back("export, buffer_import and destroy", kPerByte, [](World& w) {
    constexpr int kTimeoutMs = 1000;
    stowage_ticket* ticket = nullptr;
    stowage_buffer* buffer = nullptr;
    const absl::Cleanup destroy = [&] {
      stowage_buffer_destroy(buffer);
      stowage_ticket_destroy(ticket);
    };
    return Outcome(
        {stowage_export(w.storage, w.shareable, w.sockets[0], kTimeoutMs,
                        nullptr),
         stowage_ticket_receive(w.sockets[1], kTimeoutMs, &ticket),
         stowage_buffer_import(ticket, kTimeoutMs, &buffer, nullptr)});
  });
}

}  // namespace

void RegisterCOperations(Gpu& gpu) {
  Operations all;
  AddAllocation(all);
  AddPoolAndTracking(all);
  AddCopies(all);
  AddReshaping(all);
  RegisterOperations(gpu, "C", all);
}

}  // namespace stowage::bench
