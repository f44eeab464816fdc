/* A C99 program that uses libstowage.so on system memory, with no CUDA header
 * within its reach. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stowage/integrations/c/stowage.h"

#define CHECK(condition) Check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == STOWAGE_OK)
#define FAILS(call, expected, text)                                        \
  CHECK((call) == (expected) && stowage_last_error().kind == (expected) && \
        strstr(stowage_last_error().message, text) != NULL)

static const uint64_t kMiB = 1 << 20;

static stowage_storage* storage;
static stowage_pool* pool;

static void Check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, condition,
          stowage_last_error().message);
  _exit(EXIT_FAILURE);
}

static stowage_handle NewBuffer(uint64_t size) {
  stowage_handle handle;
  OK(stowage_alloc(storage, size, &handle));
  return handle;
}

static char* BytesOf(stowage_handle handle) {
  stowage_resource resource;
  OK(stowage_get(storage, handle, &resource));
  CHECK(resource.offset == handle.offset && resource.size == handle.size);
  return (char*)(uintptr_t)resource.pointer;
}

static void Release(stowage_handle handle) {
  OK(stowage_dealloc(storage, handle.id));
  OK(stowage_flush(storage));
}

static stowage_statistics Statistics(void) {
  stowage_statistics statistics;
  OK(stowage_pool_statistics(pool, &statistics));
  return statistics;
}

static void ViewsSeeTheirBuffersBytes(void) {
  const stowage_handle whole = NewBuffer(11);
  stowage_handle view;
  uint64_t alignment = 0;
  OK(stowage_storage_alignment(storage, &alignment));
  CHECK(alignment == 1024 && (uintptr_t)BytesOf(whole) % 1024 == 0);
  memcpy(BytesOf(whole), "0123456789", 11);
  OK(stowage_handle_slice(whole, 2, 7, &view));
  OK(stowage_handle_drop_front(view, 1, &view));
  OK(stowage_handle_drop_back(view, 2, &view));
  CHECK(view.size == 4 && memcmp(BytesOf(view), "3456", 4) == 0);
  FAILS(stowage_handle_drop_back(view, 5, &view), STOWAGE_OUT_OF_RANGE, "past");
  FAILS(stowage_handle_slice(view, 2, UINT64_MAX, &view), STOWAGE_OVERFLOW,
        "overflows");
  CHECK(view.offset == 3 && view.size == 4);
  Release(whole);
}

static void EachMistakeHasItsOwnError(void) {
  stowage_handle handle = NewBuffer(8);
  stowage_resource resource;
  stowage_storage* other = NULL;
  void** parameters = NULL;
  FAILS(stowage_system_storage_create(300, &other), STOWAGE_INVALID_ARGUMENT,
        "alignment 300");
  OK(stowage_system_storage_create(256, &other));
  FAILS(stowage_get(other, handle, &resource), STOWAGE_FOREIGN_ID, "another");
  stowage_storage_destroy(other);
  FAILS(stowage_dealloc(storage, 0), STOWAGE_NEVER_ISSUED, "never issued");
  OK(stowage_dealloc(storage, handle.id));
  FAILS(stowage_dealloc(storage, handle.id), STOWAGE_PENDING_FREE, "pending");
  OK(stowage_flush(storage));
  FAILS(stowage_get(storage, handle, &resource), STOWAGE_FREED, "freed");
  FAILS(stowage_alloc(storage, UINT64_MAX, &handle), STOWAGE_NEVER_FITS,
        "never fit");
  FAILS(stowage_kernel_arguments(storage, NULL, 0, &parameters),
        STOWAGE_INVALID_ARGUMENT, "runs no kernels");
}

static int ReleaseTheSpare(uint64_t size, void* spare) {
  stowage_handle* handle = spare;
  CHECK(size == 12 * kMiB);
  if (handle->size == 0) return 0;
  Release(*handle);
  handle->size = 0;
  return 1;
}

static void TheHandlerMakesRoomUnderALimit(void) {
  stowage_handle spare;
  stowage_handle wanted;
  stowage_handle refused;
  uint64_t limit = 0;
  OK(stowage_pool_set_limit(pool, 16 * kMiB));
  OK(stowage_pool_limit(pool, &limit));
  CHECK(limit == 16 * kMiB);
  spare = NewBuffer(12 * kMiB);
  OK(stowage_pool_set_out_of_memory_handler(pool, ReleaseTheSpare, &spare));
  wanted = NewBuffer(12 * kMiB);
  CHECK(spare.size == 0);
  FAILS(stowage_alloc(storage, 12 * kMiB, &refused), STOWAGE_OUT_OF_MEMORY,
        "limit");
  OK(stowage_pool_set_out_of_memory_handler(pool, NULL, NULL));
  FAILS(stowage_alloc(storage, 13 * kMiB, &refused), STOWAGE_OUT_OF_MEMORY,
        "limit");
  Release(wanted);
  OK(stowage_pool_set_limit(pool, STOWAGE_NO_LIMIT));
}

static void StatisticsFollowTheBuffers(void) {
  const uint64_t allocations = Statistics().allocations;
  stowage_handle live;
  stowage_statistics now;
  OK(stowage_pool_trim(pool));
  OK(stowage_pool_reset_peaks(pool));
  CHECK(Statistics().peak_held_bytes == 0);
  live = NewBuffer(1000);
  OK(stowage_dealloc(storage, NewBuffer(2048).id));
  OK(stowage_pool_preallocate(pool, 8 * kMiB));
  now = Statistics();
  CHECK(now.live_bytes == 1000 && now.pending_bytes == 2048);
  CHECK(now.padding_bytes == 24 && now.peak_live_bytes == 3048);
  CHECK(now.held_bytes >= 8 * kMiB && now.peak_held_bytes == now.held_bytes);
  CHECK(now.allocations == allocations + 2);
  Release(live);
}

static void* FailOnThisThread(void* unused) {
  CHECK(stowage_last_error().kind == STOWAGE_OK);
  FAILS(stowage_flush(NULL), STOWAGE_INVALID_ARGUMENT, "`storage` is null");
  return unused;
}

static void EachThreadHasItsOwnLastError(void) {
  pthread_t thread;
  FAILS(stowage_dealloc(storage, 0), STOWAGE_NEVER_ISSUED, "never issued");
  CHECK(pthread_create(&thread, NULL, FailOnThisThread, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  OK(stowage_flush(storage));
  CHECK(strstr(stowage_last_error().message, "never issued") != NULL);
  stowage_clear_error();
  CHECK(stowage_last_error().kind == STOWAGE_OK);
  CHECK(strcmp(stowage_last_error().message, "") == 0);
}

static void AForkedChildGetsAnErrorAndHarmsNothing(void) {
  stowage_handle handle = NewBuffer(7);
  int status = 1;
  memcpy(BytesOf(handle), "parent", 7);
  if (fork() == 0) {
    FAILS(stowage_alloc(storage, 1, &handle), STOWAGE_UNAVAILABLE, "fork");
    Release(handle);
    stowage_storage_destroy(storage);
    _exit(EXIT_SUCCESS);
  }
  CHECK(wait(&status) > 0 && status == 0);
  CHECK(strcmp(BytesOf(handle), "parent") == 0);
}

/* Runs after this thread's own destructors, as a static destructor does. */
static void CallsWorkWhileTheProcessExits(void) {
  const stowage_handle handle = NewBuffer(4 * kMiB);
  memset(BytesOf(handle), 1, handle.size);
  Release(handle);
  FAILS(stowage_dealloc(storage, handle.id), STOWAGE_FREED, "freed");
  stowage_storage_destroy(storage);
}

int main(void) {
  CHECK(atexit(CallsWorkWhileTheProcessExits) == 0);
  OK(stowage_system_storage_create(1024, &storage));
  OK(stowage_storage_pool(storage, &pool));
  ViewsSeeTheirBuffersBytes();
  EachMistakeHasItsOwnError();
  TheHandlerMakesRoomUnderALimit();
  StatisticsFollowTheBuffers();
  EachThreadHasItsOwnLastError();
  AForkedChildGetsAnErrorAndHarmsNothing();
  return EXIT_SUCCESS;
}
