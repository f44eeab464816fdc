#ifndef STOWAGE_RUNTIME_POOL_LENDER_H_
#define STOWAGE_RUNTIME_POOL_LENDER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "stowage/runtime/pool/fence.h"

namespace stowage {

class Annex;

// Has the memory of a buffer that an arena counts, but that lies in none of its
// heaps. It lives as long as the pool, or until it has no such buffer. Calls
// come under an arena's lock, so they may take only mutexes that take no other.
class Lender {
 public:
  virtual ~Lender() = default;

  // The buffer at `address` is freed, and every other stream and graph is done
  // with it. Only the work before `fence` may still use it.
  virtual void TakeBack(uint64_t address, FencePtr fence) = 0;

  // A storage has given the buffer at `address` this id.
  virtual void Identify(uint64_t /*address*/, uint64_t /*id*/) {}

  // Fails if work on the buffer would fault. `what` begins the message.
  virtual absl::Status CheckAwake(absl::string_view /*what*/) const {
    return absl::OkStatus();
  }

  // Null unless the buffer is all of what an annex placed.
  virtual Annex* AsAnnex() { return nullptr; }
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_LENDER_H_
