#ifndef STOWAGE_RUNTIME_POOL_BROKER_H_
#define STOWAGE_RUNTIME_POOL_BROKER_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/arena.h"

namespace stowage {

// Stands between a pool and its users: it buys blocks through the pool's stock
// arena, and lends buffers in them. The users' arenas so never get memory, and
// their hot paths miss without having to ask why. Thread-safe.
class Broker {
 public:
  // The pool is still whole, and has no users left.
  virtual ~Broker() = default;

  // Empty if there is no room. The caller holds no lock.
  virtual absl::StatusOr<std::optional<Allocation>> Allocate(Arena& arena,
                                                             uint64_t size) = 0;

  // The caller holds the arena's lock, and will tick its clock next. The
  // stream, if there is one, exists, but may be another thread's.
  virtual void Upkeep(Arena& arena) = 0;

  // Frees every block that no buffer needs. The caller holds no lock.
  virtual absl::Status Trim() = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_BROKER_H_
