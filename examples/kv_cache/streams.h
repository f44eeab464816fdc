/* A runtime has streams of its own. This makes them without linking against
 * the driver, so that the example builds where there is none. */

#ifndef STOWAGE_EXAMPLES_KV_CACHE_STREAMS_H_
#define STOWAGE_EXAMPLES_KV_CACHE_STREAMS_H_

/* A non-blocking stream of device 0, or null. */
struct CUstream_st* create_stream(void);

#endif /* STOWAGE_EXAMPLES_KV_CACHE_STREAMS_H_ */
