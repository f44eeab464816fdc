/* kv_cache.cc on the C interface: a paged KV cache on two streams. One decodes;
 * the other spills the pages of idle sequences to pinned memory, and brings
 * them back. Using a handle on a storage orders that storage's stream. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <stowage.h>

#include "streams.h"

enum {
  TOKEN_BYTES = 128 << 10,
  PAGE_TOKENS = 16,
  PAGE_BYTES = PAGE_TOKENS * TOKEN_BYTES,
  MOST_PAGES_ON_DEVICE = 12,
  SEQUENCES = 8,
  TURNS = 6,
  TOKENS_IN_A_TURN = 10,
  MOST_PAGES = TURNS * TOKENS_IN_A_TURN / PAGE_TOKENS + 1
};

/* Its pages are all on the device, or all spilled. */
struct Sequence {
  stowage_handle pages[MOST_PAGES];
  stowage_buffer* spilled[MOST_PAGES];
  int page_count, spilled_count, tokens, last_use;
};

struct Cache {
  stowage_storage *decode, *transfer;
  stowage_pool* host;
  struct Sequence sequences[SEQUENCES];
  int pages_on_device, spilled_pages, uses;
};

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(EXIT_FAILURE);
}

static void check(stowage_status status) {
  if (status != STOWAGE_OK) fail(stowage_last_error().message);
}

/* Stands in for a token's keys and values. */
static uint8_t value_of(int sequence, int token) {
  return 37 * sequence + token;
}

static stowage_handle token_at(const struct Sequence* sequence, int token) {
  stowage_handle view;
  check(stowage_handle_slice(sequence->pages[token / PAGE_TOKENS],
                             (uint64_t)(token % PAGE_TOKENS) * TOKEN_BYTES,
                             TOKEN_BYTES, &view));
  return view;
}

static void spill_idlest(struct Cache* cache) {
  struct Sequence* idlest = NULL;
  for (struct Sequence* s = cache->sequences; s < cache->sequences + SEQUENCES;
       ++s) {
    if (s->page_count > 0 && (idlest == NULL || s->last_use < idlest->last_use))
      idlest = s;
  }
  if (idlest == NULL) fail("There is nothing to spill.");
  for (int i = 0; i < idlest->page_count; ++i) {
    check(stowage_buffer_create(cache->host, PAGE_BYTES, &idlest->spilled[i]));
    /* Waits, on the GPU, for the decoding that wrote the page. */
    check(stowage_read(cache->transfer, idlest->spilled[i], idlest->pages[i]));
    /* The memory is used again only behind the copy. */
    check(stowage_dealloc(cache->decode, idlest->pages[i].id));
  }
  check(stowage_flush(cache->transfer));
  check(stowage_flush(cache->decode));
  cache->pages_on_device -= idlest->page_count;
  cache->spilled_pages += idlest->page_count;
  idlest->spilled_count = idlest->page_count;
  idlest->page_count = 0;
}

static void add_page(struct Cache* cache, struct Sequence* sequence) {
  if (cache->pages_on_device == MOST_PAGES_ON_DEVICE) spill_idlest(cache);
  check(stowage_alloc(cache->decode, PAGE_BYTES,
                      &sequence->pages[sequence->page_count++]));
  ++cache->pages_on_device;
}

/* Decoding waits for a page's copy when it next uses that page. */
static struct Sequence* restore(struct Cache* cache, int index) {
  struct Sequence* const sequence = &cache->sequences[index];
  sequence->last_use = ++cache->uses;
  for (int i = 0; i < sequence->spilled_count; ++i) {
    add_page(cache, sequence);
    check(stowage_write(cache->transfer, sequence->pages[i],
                        sequence->spilled[i]));
    /* A copy keeps its ends for as long as it runs. */
    stowage_buffer_destroy(sequence->spilled[i]);
  }
  sequence->spilled_count = 0;
  check(stowage_flush(cache->transfer));
  return sequence;
}

static void append(struct Cache* cache, int index) {
  struct Sequence* const sequence = restore(cache, index);
  const int token = sequence->tokens++;
  if (token % PAGE_TOKENS == 0) add_page(cache, sequence);
  check(stowage_fill(cache->decode, token_at(sequence, token),
                     value_of(index, token)));
}

static void verify(struct Cache* cache, int index) {
  const struct Sequence* const sequence = restore(cache, index);
  stowage_buffer* copy = NULL;
  stowage_region region;
  check(stowage_buffer_create(cache->host, TOKEN_BYTES, &copy));
  check(stowage_buffer_region(copy, &region));
  const uint8_t* const bytes = (const uint8_t*)region.address;
  for (int token = 0; token < sequence->tokens; ++token) {
    check(stowage_read(cache->decode, copy, token_at(sequence, token)));
    check(stowage_wait(cache->decode));
    for (int i = 0; i < TOKEN_BYTES; ++i) {
      if (bytes[i] != value_of(index, token)) fail("A token has changed.");
    }
  }
  stowage_buffer_destroy(copy);
}

static stowage_storage* storage_on_new_stream(void) {
  struct CUstream_st* const stream = create_stream();
  stowage_storage* storage = NULL;
  if (stream == NULL) fail("This example needs a GPU.");
  check(stowage_cuda_storage_create(0, stream, 256, &storage));
  return storage;
}

int main(void) {
  struct Cache cache = {.decode = storage_on_new_stream(),
                        .transfer = storage_on_new_stream()};
  stowage_pool* pool = NULL;
  check(stowage_pinned_pool(0, &cache.host));
  check(stowage_device_pool(0, &pool));
  check(stowage_pool_set_limit(
      pool, (uint64_t)(MOST_PAGES_ON_DEVICE + 4) * PAGE_BYTES));

  for (int turn = 0; turn < TURNS * SEQUENCES; ++turn) {
    for (int token = 0; token < TOKENS_IN_A_TURN; ++token)
      append(&cache, turn % SEQUENCES);
  }
  for (int sequence = 0; sequence < SEQUENCES; ++sequence)
    verify(&cache, sequence);
  printf("Every token is intact after %d pages were spilled.\n",
         cache.spilled_pages);
  for (struct Sequence* s = cache.sequences; s < cache.sequences + SEQUENCES;
       ++s) {
    for (int i = 0; i < s->spilled_count; ++i)
      stowage_buffer_destroy(s->spilled[i]);
  }
  stowage_storage_destroy(cache.transfer);
  stowage_storage_destroy(cache.decode);
  return EXIT_SUCCESS;
}
