/* Stowage's C interface. Link with libstowage.so. This header is C99 and needs
 * no CUDA toolkit: `struct CUstream_st*` is CUstream and cudaStream_t, and
 * `struct CUfunc_st*` is CUfunction.
 *
 * A call that fails changes nothing, leaves its outputs alone and sets this
 * thread's last error. A null argument is STOWAGE_INVALID_ARGUMENT unless its
 * function says otherwise; a null stream is the legacy default stream. No call
 * needs a current context. docs/c_api.md is the guide. */

#ifndef STOWAGE_INTEGRATIONS_C_STOWAGE_H_
#define STOWAGE_INTEGRATIONS_C_STOWAGE_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size)
 */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUstream_st;
struct CUfunc_st;

/* ---- Errors ---- */

typedef enum stowage_status {
  STOWAGE_OK = 0,
  STOWAGE_INVALID_ARGUMENT = 1,
  STOWAGE_NEVER_ISSUED = 2,  /* An unknown id, or a pointer that is not live. */
  STOWAGE_FOREIGN_ID = 3,    /* Of a storage that this one cannot reach. */
  STOWAGE_PENDING_FREE = 4,  /* Deallocated, and waiting for a flush. */
  STOWAGE_FREED = 5,         /* Deallocated and flushed. */
  STOWAGE_OUT_OF_RANGE = 6,  /* The range ends past the buffer. */
  STOWAGE_OVERFLOW = 7,      /* Offset plus size does not fit in 64 bits. */
  STOWAGE_STALE_BINDING = 8, /* Its slot or its buffer has been given up. */
  STOWAGE_NEVER_FITS = 9,    /* Larger than the device or the limit. */
  STOWAGE_OUT_OF_MEMORY = 10, /* Full right now: freeing memory may help. */
  STOWAGE_UNAVAILABLE = 11,   /* No usable driver, or a forked child. */
  STOWAGE_CAPTURING = 12,     /* Not possible during a stream capture. */
  STOWAGE_DRIVER_ERROR = 13,
  STOWAGE_SYSTEM_ERROR = 14,
  STOWAGE_OTHER_ERROR = 15,
  STOWAGE_ASLEEP = 16,     /* The buffer's sleep group must wake first. */
  STOWAGE_STRAY_WRITE = 17 /* From stowage_check_writes. */
} stowage_status;

typedef struct stowage_error {
  stowage_status kind;
  /* The CUresult or errno value behind the failure. Each is 0 if none is. */
  int cuda_code;
  int errno_code;
  /* Never null. Good until this thread next fails, clears the error or ends. */
  const char* message;
} stowage_error;

/* This thread's latest failure. A call that succeeds leaves it in place. */
stowage_error stowage_last_error(void);
void stowage_clear_error(void);

/* ---- Pointers ----
 * Thread-safe, and on the same pool as the device's storages. The streams are
 * the caller's, who may destroy them at any time. */

/* Memory for work on `stream`, aligned to 256 bytes. Null on failure; also
 * null, with no error, for size 0. */
void* stowage_malloc(size_t size, int device, struct CUstream_st* stream);

/* The memory is reused only behind the work queued so far on the allocating
 * stream, on `stream` and on the recorded streams. `size` is ignored, and so is
 * a null `ptr`. Any other that is not live on `device` sets the last error. */
void stowage_free(void* ptr, size_t size, int device,
                  struct CUstream_st* stream);

/* `stream` uses the buffer too, and must outlive it. A null `ptr` is fine. */
stowage_status stowage_record_stream(void* ptr, int device,
                                     struct CUstream_st* stream);

/* As cudaMalloc and cudaFree, for code that has no stream to name: the memory
 * is good on every stream at once, and its free waits for the device. Neither
 * harms a capture. Either may be paired with the stream-ordered function. */
void* stowage_malloc_sync(size_t size, int device);
stowage_status stowage_free_sync(void* ptr, int device);

/* stowage_pool_trim on every device in use. A failure sets the last error. */
void stowage_empty_cache(void);

/* ---- Handles ---- */

/* Serves one thread at a time, but any thread may call stowage_dealloc. */
typedef struct stowage_storage stowage_storage;

/* A byte range of one buffer. Ids are never reused. */
typedef struct stowage_handle {
  uint64_t id;
  uint64_t offset;
  uint64_t size;
} stowage_handle;

/* A kernel argument. Good for 4,095 further gets on its storage, and until its
 * buffer is deallocated and flushed. */
typedef struct stowage_binding {
  void* slot;
  uint64_t generation;
  uint64_t id;
} stowage_binding;

typedef struct stowage_resource {
  /* The handle's first byte: a CUdeviceptr or a host address. */
  uint64_t pointer;
  uint64_t offset;
  uint64_t size;
  stowage_binding binding;
} stowage_resource;

/* `alignment` is a power of two from 256 bytes to 2 MiB. `stream` must outlive
 * the storage. A system storage has a pool of its own, and needs no driver. A
 * pinned one reuses a buffer only when its stream's work before the flush is
 * done, since the CPU may write it at once. */
stowage_status stowage_cuda_storage_create(int device,
                                           struct CUstream_st* stream,
                                           uint64_t alignment,
                                           stowage_storage** storage);
stowage_status stowage_pinned_storage_create(int device,
                                             struct CUstream_st* stream,
                                             uint64_t alignment,
                                             stowage_storage** storage);
stowage_status stowage_system_storage_create(uint64_t alignment,
                                             stowage_storage** storage);

/* Frees the buffers that are left. Null is fine. */
void stowage_storage_destroy(stowage_storage* storage);

stowage_status stowage_storage_alignment(const stowage_storage* storage,
                                         uint64_t* alignment);

/* Size 0 is valid and takes no memory. */
stowage_status stowage_alloc(stowage_storage* storage, uint64_t size,
                             stowage_handle* handle);

/* On another CUDA storage's handle, borrows the buffer until the next flush. */
stowage_status stowage_get(stowage_storage* storage, stowage_handle handle,
                           stowage_resource* resource);

/* Kills the id at once, but leaves the memory alone until the next flush. */
stowage_status stowage_dealloc(stowage_storage* storage, uint64_t id);

/* Releases the waiting frees, behind the work launched so far. */
stowage_status stowage_flush(stowage_storage* storage);

/* Narrower views of the same buffer. */
stowage_status stowage_handle_slice(stowage_handle handle, uint64_t start,
                                    uint64_t bytes, stowage_handle* view);
stowage_status stowage_handle_drop_front(stowage_handle handle, uint64_t bytes,
                                         stowage_handle* view);
stowage_status stowage_handle_drop_back(stowage_handle handle, uint64_t bytes,
                                        stowage_handle* view);

/* ---- Kernels, on a CUDA storage ---- */

enum {
  STOWAGE_ARGUMENT_HANDLE = 1,
  STOWAGE_ARGUMENT_BINDING = 2,
  STOWAGE_ARGUMENT_BYTES = 3
};

typedef struct stowage_argument {
  int kind; /* A STOWAGE_ARGUMENT_ value, which names the member in use. */
  union {
    stowage_handle handle;
    stowage_binding binding;
    /* A scalar or struct of the parameter's own type. It is not copied. */
    const void* bytes;
  } as;
} stowage_argument;

typedef struct stowage_launch_shape {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
} stowage_launch_shape;

/* The `kernelParams` of a cuLaunchKernel on the storage's stream, good until
 * the next call on the storage. Resolves each handle and checks each binding.
 * `arguments` may be null if `count` is 0. */
stowage_status stowage_kernel_arguments(stowage_storage* storage,
                                        const stowage_argument* arguments,
                                        size_t count, void*** parameters);

/* stowage_kernel_arguments, cuLaunchKernel and stowage_flush in one. */
stowage_status stowage_launch(stowage_storage* storage,
                              struct CUfunc_st* kernel,
                              const stowage_launch_shape* shape,
                              const stowage_argument* arguments, size_t count);

/* ---- Pools ----
 * Thread-safe. A device's pool lives as long as the process, and a system
 * storage's as long as that storage. */

typedef struct stowage_pool stowage_pool;

#define STOWAGE_NO_LIMIT UINT64_MAX

typedef struct stowage_statistics {
  uint64_t live_bytes;    /* Requested, and not freed. */
  uint64_t pending_bytes; /* Freed, but waiting for a flush, stream or graph. */
  uint64_t padding_bytes; /* What rounding adds to those two. */
  uint64_t held_bytes;    /* Taken from the driver or the operating system. */
  uint64_t peak_live_bytes;
  uint64_t peak_held_bytes;
  uint64_t allocations;
  uint64_t remaps;
  uint64_t driver_calls; /* That create, map, unmap or release memory. */
} stowage_statistics;

/* Called, with no lock held, just before an allocation of `size` bytes fails
 * for lack of memory. It may free buffers. Nonzero asks for another try. */
typedef int (*stowage_out_of_memory_handler)(uint64_t size, void* user_data);

stowage_status stowage_device_pool(int device, stowage_pool** pool);
stowage_status stowage_storage_pool(stowage_storage* storage,
                                    stowage_pool** pool);

stowage_status stowage_pool_statistics(stowage_pool* pool,
                                       stowage_statistics* statistics);
stowage_status stowage_pool_reset_peaks(stowage_pool* pool);

/* Caps the held bytes. Fails if the pool holds more even after a trim. */
stowage_status stowage_pool_set_limit(stowage_pool* pool, uint64_t bytes);
stowage_status stowage_pool_limit(stowage_pool* pool, uint64_t* bytes);

/* Grows the pool until it holds at least `bytes`. */
stowage_status stowage_pool_preallocate(stowage_pool* pool, uint64_t bytes);

/* Waits for the device, then gives back every page that no buffer uses. */
stowage_status stowage_pool_trim(stowage_pool* pool);

/* A null `handler` removes the present one. `user_data` may be anything. */
stowage_status stowage_pool_set_out_of_memory_handler(
    stowage_pool* pool, stowage_out_of_memory_handler handler, void* user_data);

/* ---- Buffers of every kind ----
 * Thread-safe, and with no streams to manage: a fill or copy is done when it
 * returns. The last share of a buffer frees it. */

typedef struct stowage_buffer stowage_buffer;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

enum {
  STOWAGE_KIND_SYSTEM = 0,
  STOWAGE_KIND_PINNED = 1,
  STOWAGE_KIND_DEVICE = 2,
  STOWAGE_KIND_DISK = 3
};

typedef struct stowage_region {
  /* The CPU's pointer to system and pinned memory, a GPU's to pinned and device
   * memory, and on disk an offset in the file. */
  uint64_t address;
  uint64_t size;
  int kind;   /* A STOWAGE_KIND_ value. */
  int device; /* On disk, the file's descriptor. */
  int read_only;
} stowage_region;

/* These live as long as the process. A disk pool is a file with no name, one
 * for each directory. */
stowage_status stowage_system_pool(stowage_pool** pool);
stowage_status stowage_pinned_pool(int device, stowage_pool** pool);
stowage_status stowage_disk_pool(const char* directory, stowage_pool** pool);

/* `pool` is one of those three, or a device's. */
stowage_status stowage_buffer_create(stowage_pool* pool, uint64_t size,
                                     stowage_buffer** buffer);

/* The start of a file, which is made or lengthened if need be and is kept; or
 * all of an existing one, read-only. */
stowage_status stowage_buffer_open(const char* path, uint64_t size,
                                   stowage_buffer** buffer);
stowage_status stowage_buffer_open_for_reading(const char* path,
                                               stowage_buffer** buffer);

/* Takes over a DLPack tensor: the bytes from its lowest element to its highest.
 * Its producer orders stowage_buffer_stream behind the work that writes it. */
stowage_status stowage_buffer_adopt(struct DLManagedTensorVersioned* tensor,
                                    stowage_buffer** buffer);
stowage_status stowage_buffer_adopt_legacy(struct DLManagedTensor* tensor,
                                           stowage_buffer** buffer);
stowage_status stowage_buffer_stream(int device, struct CUstream_st** stream);

/* Further shares: some of the bytes, and a disk buffer as system memory. */
stowage_status stowage_buffer_slice(const stowage_buffer* buffer,
                                    uint64_t start, uint64_t bytes,
                                    stowage_buffer** view);
stowage_status stowage_buffer_map(const stowage_buffer* buffer,
                                  stowage_buffer** view);

/* Null is fine. */
void stowage_buffer_destroy(stowage_buffer* buffer);

stowage_status stowage_buffer_region(const stowage_buffer* buffer,
                                     stowage_region* region);

/* Call this before other code's GPU work uses the buffer. Device memory is then
 * ready on `stream`. That work may move to any stream of the buffer's device,
 * and streams may be destroyed, so the last share waits for the device. */
stowage_status stowage_buffer_lend(const stowage_buffer* buffer,
                                   struct CUstream_st* stream);

/* Waits for the device, if the buffer is lent or adopted GPU memory. */
stowage_status stowage_buffer_wait(const stowage_buffer* buffer);

/* These begin with stowage_buffer_wait. A copy's ends have the same size. */
stowage_status stowage_buffer_fill(const stowage_buffer* buffer, uint8_t value);
stowage_status stowage_buffer_copy(const stowage_buffer* to,
                                   const stowage_buffer* from);

/* ---- Fills and copies of handles ----
 * In the order of the storage's stream. Each resolves its handles as
 * stowage_get does, and keeps `stowage_buffer` ends alive until it is done. The
 * ends have the same size. A copy between device memory and device or pinned
 * memory is queued, as is a fill of device memory; otherwise the host's end is
 * done with on return. STOWAGE_CAPTURING while the stream is being captured. */

stowage_status stowage_fill(stowage_storage* storage, stowage_handle to,
                            uint8_t value);
stowage_status stowage_copy(stowage_storage* storage, stowage_handle to,
                            stowage_handle from);
stowage_status stowage_write(stowage_storage* storage, stowage_handle to,
                             const stowage_buffer* from);
stowage_status stowage_read(stowage_storage* storage, const stowage_buffer* to,
                            stowage_handle from);

/* Waits for the work so far on the storage's stream. Call it before anything
 * but this storage uses a pinned or device buffer that was an end above. */
stowage_status stowage_wait(stowage_storage* storage);

/* ---- Growing, sleeping and compacting ----
 * For device memory. docs/reshaping.md is the guide. */

/* Buffers whose memory can go back to the driver for a while, and then returns
 * at the same addresses, so that pointers and graphs stay good. Thread-safe. */
typedef struct stowage_sleep_group stowage_sleep_group;

/* What a buffer is declared for when it is allocated; all zero for an ordinary
 * one. It then gets pages apart from the rest, which takes driver calls and
 * virtual memory, and is ordinary in every other way. */
typedef struct stowage_placement {
  /* It can be resized up to this. Sets aside only addresses. Not for pointers.
   */
  uint64_t max_size;
  stowage_sleep_group* group;
  /* Nonzero: it can be exported. It then takes a multiple of 2 MiB, and can
   * neither grow nor sleep. */
  int shareable;
} stowage_placement;

stowage_status stowage_alloc_placed(stowage_storage* storage, uint64_t size,
                                    const stowage_placement* placement,
                                    stowage_handle* handle);
void* stowage_malloc_placed(size_t size, int device, struct CUstream_st* stream,
                            const stowage_placement* placement);
stowage_status stowage_buffer_create_placed(stowage_pool* pool, uint64_t size,
                                            const stowage_placement* placement,
                                            stowage_buffer** buffer);

/* Any size up to the max_size, with no copy and at the same address. `handle`
 * is of the new whole. What a shrink gives up is left alone until the flush. */
stowage_status stowage_resize(stowage_storage* storage, uint64_t id,
                              uint64_t size, stowage_handle* handle);

/* The same for the share that stowage_buffer_create_placed gave; its slices
 * keep their sizes. A shrink waits for the device, and is refused while a slice
 * has bytes that it would give up, or another thread fills or copies them. */
stowage_status stowage_buffer_resize(stowage_buffer* buffer, uint64_t size);

/* Flushes, packs the storage's buffers with copies on its stream, and trims the
 * pool. Handles stay good; bindings become stale, and raw pointers void. A
 * buffer stays where it is if it has a placement, or was ever borrowed,
 * captured or passed to stowage_keep_in_place. */
stowage_status stowage_compact(stowage_storage* storage);
stowage_status stowage_keep_in_place(stowage_storage* storage, uint64_t id);

/* `label` names the group in errors. */
stowage_status stowage_sleep_group_create(int device, const char* label,
                                          stowage_sleep_group** group);
/* Buffers may outlive their group, but cannot wake then. Null is fine. */
void stowage_sleep_group_destroy(stowage_sleep_group* group);

/* Waits for the device, copies the contents into the pinned, system or disk
 * pool `keep_in`, and gives the memory back. Null discards the contents. Until
 * stowage_wake the buffers can only be freed: other calls on them fail with
 * STOWAGE_ASLEEP, and a kernel that touches one faults. Either call may be
 * repeated, and loses nothing if it fails. */
stowage_status stowage_sleep(stowage_sleep_group* group, stowage_pool* keep_in);
stowage_status stowage_wake(stowage_sleep_group* group);
stowage_status stowage_is_asleep(const stowage_sleep_group* group, int* asleep);

/* ---- Sharing between processes ----
 * The memory lasts until both sides have freed it, and outlives one that dies.
 * `socket` is a connected Unix socket, SOCK_STREAM or SOCK_SEQPACKET, that
 * stays the caller's. A negative timeout is none. STOWAGE_SYSTEM_ERROR comes
 * with the errno_code ETIMEDOUT if the time is up, and EPIPE if the other side
 * is gone. A `link` output may be null. docs/sharing.md is the guide. */

/* Orders the two sides' work. Thread-safe: each signal ends one wait. */
typedef struct stowage_link stowage_link;
/* The right to import one buffer once. */
typedef struct stowage_ticket stowage_ticket;

/* These send a ticket for the whole of a shareable buffer, as the work queued
 * so far on its storage's stream, or on `stream`, will leave it. `ptr` is live,
 * and `size` is what it was allocated with. */
stowage_status stowage_export(stowage_storage* storage, stowage_handle handle,
                              int socket, int timeout_ms, stowage_link** link);
stowage_status stowage_export_pointer(void* ptr, size_t size, int device,
                                      struct CUstream_st* stream, int socket,
                                      int timeout_ms, stowage_link** link);
/* Begins with stowage_buffer_wait. */
stowage_status stowage_buffer_export(const stowage_buffer* buffer, int socket,
                                     int timeout_ms, stowage_link** link);

stowage_status stowage_ticket_receive(int socket, int timeout_ms,
                                      stowage_ticket** ticket);
/* This process's number for the buffer's GPU. */
stowage_status stowage_ticket_device(const stowage_ticket* ticket, int* device);
/* Null is fine. */
void stowage_ticket_destroy(stowage_ticket* ticket);

/* These check the ticket, wait for the exporter's work, and map the buffer.
 * `handle` is good until `owner` is destroyed, and is not for stowage_dealloc.
 * The last share of `buffer` waits for the device, and unmaps it. */
stowage_status stowage_import(stowage_storage* storage,
                              const stowage_ticket* ticket, int timeout_ms,
                              stowage_handle* handle, stowage_buffer** owner,
                              stowage_link** link);
stowage_status stowage_buffer_import(const stowage_ticket* ticket,
                                     int timeout_ms, stowage_buffer** buffer,
                                     stowage_link** link);

/* One side's nth wait, on the host, returns once the work before the other's
 * first n signals has finished. A signal does not block. */
stowage_status stowage_link_signal(stowage_link* link,
                                   struct CUstream_st* stream);
stowage_status stowage_link_wait(stowage_link* link, int timeout_ms);
/* Its signals so far still arrive. Null is fine. */
void stowage_link_destroy(stowage_link* link);

/* ---- Devices and graphs ----
 * Thread-safe. */

/* STOWAGE_UNAVAILABLE on a machine with no driver or no GPU. */
stowage_status stowage_device_count(int* count);

/* Waits for the work so far on all of the device's streams. Unlike
 * cudaDeviceSynchronize, it leaves captures intact. */
stowage_status stowage_device_wait(int device);

/* Waits for the device, and fails with STOWAGE_STRAY_WRITE if a write outside a
 * live buffer has been found since the last call. STOWAGE_UNAVAILABLE unless
 * the process runs with STOWAGE_CHECK=1; see docs/checking.md. */
stowage_status stowage_check_writes(int device);
/* Whether the device's pool is in that mode. Checks nothing. */
stowage_status stowage_is_checked(int device, int* checked);

/* Lets kernels on `peer` use `device`'s pool. A borrow does this by itself. */
stowage_status stowage_enable_peer_access(int device, int peer);

/* Graphs in one group use the same memory for what they allocate. So no two may
 * run at once, and running one may overwrite what another made. */
typedef struct stowage_graph_group stowage_graph_group;

stowage_status stowage_graph_group_create(stowage_graph_group** group);

/* Streams and graphs that are in the group stay in it. Null is fine. */
void stowage_graph_group_destroy(stowage_graph_group* group);

/* Captures on `stream` join `group`, until this is called with a null one,
 * which comes before the stream is destroyed. */
stowage_status stowage_set_graph_group(int device, struct CUstream_st* stream,
                                       stowage_graph_group* group);

/* ---- Tracking ----
 * Thread-safe. docs/tracking.md is the guide. */

/* Frees a `char**` result of a function below. Null is fine. */
void stowage_text_free(char* text);

/* The whole GPU as the driver sees it, other processes included. */
stowage_status stowage_device_memory(int device, uint64_t* used_bytes,
                                     uint64_t* free_bytes);

/* Measures a pool, and labels the buffers that the thread which began it takes
 * from that pool. One thread's scopes on a pool nest. */
typedef struct stowage_scope stowage_scope;

/* The strings are good while the scope is, or during the call of a sink. */
typedef struct stowage_scope_metrics {
  const char* pool;  /* Such as "cuda0". */
  const char* label; /* Such as "step/forward". */
  /* The whole pool's live bytes: now, and since the scope began. */
  uint64_t current_bytes;
  int64_t change_bytes;
  uint64_t peak_bytes;
  uint64_t held_bytes;
  /* Only the live buffers made in this scope, or in one inside it. */
  uint64_t own_bytes;
  uint64_t own_peak_bytes;
  int64_t unix_nanoseconds;
} stowage_scope_metrics;

/* Called, with no lock held, when a scope reports and when it ends. */
typedef void (*stowage_metrics_sink)(const stowage_scope_metrics* metrics,
                                     void* user_data);

/* `sink` may be null, and `user_data` anything. */
stowage_status stowage_scope_begin(stowage_pool* pool, const char* name,
                                   stowage_metrics_sink sink, void* user_data,
                                   stowage_scope** scope);
stowage_status stowage_scope_read(stowage_scope* scope,
                                  stowage_scope_metrics* metrics);
stowage_status stowage_scope_report(stowage_scope* scope);
stowage_status stowage_scope_reset_peak(stowage_scope* scope);
/* Reports, and destroys the scope. Any thread may, in any order. Null is fine.
 */
void stowage_scope_end(stowage_scope* scope);

/* Empty if this thread has no scope on the pool, or the buffer no label. */
stowage_status stowage_current_label(stowage_pool* pool, char** label);
stowage_status stowage_label_of(stowage_pool* pool, uint64_t pointer,
                                char** label);

/* The figures as one readable line, and a sink that writes it to stderr. */
stowage_status stowage_metrics_line(const stowage_scope_metrics* metrics,
                                    char** line);
void stowage_log_sink(const stowage_scope_metrics* metrics, void* unused);

/* A sink that keeps the latest figures of each label. Its `user_data` is the
 * stowage_prometheus, which must outlive the scope. */
typedef struct stowage_prometheus stowage_prometheus;
stowage_status stowage_prometheus_create(stowage_prometheus** prometheus);
void stowage_prometheus_sink(const stowage_scope_metrics* metrics,
                             void* prometheus);
stowage_status stowage_prometheus_text(stowage_prometheus* prometheus,
                                       char** text);
void stowage_prometheus_destroy(stowage_prometheus* prometheus);

/* Logs the pool's allocations and frees for `stowage replay` and `stowage
 * report`, replacing the file. Stopping fails if a write did. */
stowage_status stowage_pool_start_recording(stowage_pool* pool,
                                            const char* path);
stowage_status stowage_pool_stop_recording(stowage_pool* pool);

/* Where a pool's memory is at one moment. Needs no scope or recording. */
typedef struct stowage_snapshot stowage_snapshot;

typedef struct stowage_block {
  uint64_t address;
  uint64_t size;
  uint64_t requested_size; /* 0 for memory that is free or pending. */
  uint64_t stream;         /* The buffer's CUstream. */
  const char* label;       /* Never null. */
} stowage_block;

/* A run of held memory, which its blocks tile in order. */
typedef struct stowage_segment {
  uint64_t address;
  uint64_t size;
  uint64_t stream; /* That of its first buffer, or 0. */
  const stowage_block* blocks;
  size_t block_count;
} stowage_segment;

stowage_status stowage_pool_snapshot(stowage_pool* pool,
                                     stowage_snapshot** snapshot);
/* In order of address, and good while the snapshot is. */
stowage_status stowage_snapshot_segments(const stowage_snapshot* snapshot,
                                         const stowage_segment** segments,
                                         size_t* count);
/* A table of the live bytes by label. */
stowage_status stowage_snapshot_report(const stowage_snapshot* snapshot,
                                       char** text);
/* The JSON that PyTorch's memory viewer opens. */
stowage_status stowage_snapshot_json(const stowage_snapshot* snapshot,
                                     char** json);
void stowage_snapshot_destroy(stowage_snapshot* snapshot);

/* ---- Graph heaps ----
 * For a framework that plans the reuse of its graphs' memory, as PyTorch does.
 * Others need none of this: a capture's memory already belongs to its graph.
 *
 * A heap takes chunks from the device's pool, where they count as live, and
 * keeps them until it is closed. It works alike inside a capture and outside
 * one. What is freed serves the allocating stream's next request at once, even
 * if a graph still refers to it. Thread-safe. */

typedef struct stowage_graph_heap stowage_graph_heap;

stowage_status stowage_graph_heap_create(int device, stowage_graph_heap** heap);
/* A heap that sleeps and wakes with `group`, on its device. */
stowage_status stowage_graph_heap_create_in(stowage_sleep_group* group,
                                            stowage_graph_heap** heap);

/* As stowage_malloc, stowage_free and stowage_record_stream, but a recorded
 * stream must last until the heap is closed, and an allocating one until its
 * work has finished. */
void* stowage_graph_heap_malloc(stowage_graph_heap* heap, size_t size,
                                struct CUstream_st* stream);
stowage_status stowage_graph_heap_free(stowage_graph_heap* heap, void* ptr);
stowage_status stowage_graph_heap_record_stream(stowage_graph_heap* heap,
                                                void* ptr,
                                                struct CUstream_st* stream);

/* Makes exactly these buffers live, such as those that were when a capture
 * ended. Reads only `address` and `requested_size`. Fails if they overlap or
 * are not in the heap. `buffers` may be null if `count` is 0. */
stowage_status stowage_graph_heap_restore(stowage_graph_heap* heap,
                                          const stowage_block* buffers,
                                          size_t count);

/* Calls `visit` for each segment, in order of address, with no lock held. The
 * segment is good during that call. `user_data` may be anything. */
stowage_status stowage_graph_heap_segments(
    stowage_graph_heap* heap,
    void (*visit)(const stowage_segment* segment, void* user_data),
    void* user_data);

/* No graph will be launched on the heap again, and it allocates no more. Each
 * chunk goes back with its last buffer; the pool uses it again after its next
 * wait for the device. */
stowage_status stowage_graph_heap_close(stowage_graph_heap* heap);

/* Frees the buffers that are left, and closes the heap. Null is fine. */
void stowage_graph_heap_destroy(stowage_graph_heap* heap);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif /* STOWAGE_INTEGRATIONS_C_STOWAGE_H_ */
