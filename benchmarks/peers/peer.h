// How the comparison calls an allocator that hands out pointers.
//
// A peer from another project is a shared library that exports
// `stowage_benchmark_peer`. compare.py builds it on the GPU machine, against
// what is installed there.

#ifndef STOWAGE_BENCHMARKS_PEERS_PEER_H_
#define STOWAGE_BENCHMARKS_PEERS_PEER_H_

#include <cuda.h>

#include <cstddef>

namespace stowage::bench {

// Always called with the device's primary context current. No function throws.
struct Peer {
  // Starts an empty pool. On failure, says why on standard error.
  bool (*open)(int device, size_t capacity);
  // Gives all memory back to the driver.
  void (*close)();
  // Thread-safe. `allocate` gives null on failure.
  void* (*allocate)(size_t size, int device, CUstream stream);
  void (*free)(void* pointer, size_t size, int device, CUstream stream);
  // Whether `open` takes `capacity` bytes and never more, and `close` returns
  // them even under live buffers. The others ignore `capacity`.
  bool preallocates;
  // Gives the driver what it can, with buffers still live. Null if it cannot.
  void (*trim)();
};

}  // namespace stowage::bench

// Null for a name that the library does not know.
extern "C" const stowage::bench::Peer* stowage_benchmark_peer(const char* name);

#endif  // STOWAGE_BENCHMARKS_PEERS_PEER_H_
