#ifndef STOWAGE_INTEGRATIONS_C_BUFFER_H_
#define STOWAGE_INTEGRATIONS_C_BUFFER_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/integrations/c/placed_buffer.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/buffer/buffer.h"

struct stowage_buffer {
  // As they are now: a resize changes the original share of a placed buffer.
  stowage::Buffer bytes() const { return follows ? placed->Current() : fixed; }

  // Unless it `follows`.
  stowage::Buffer fixed;
  // Null for an ordinary buffer.
  std::shared_ptr<stowage::c::PlacedBuffer> placed;
  bool follows = false;
  // Keeps a shrink off `fixed`.
  std::shared_ptr<void> hold;
};

namespace stowage::c {

// Gives `result` to the C caller.
absl::Status Deliver(absl::StatusOr<Buffer> result, stowage_buffer** out);

// Bytes that no sleep or shrink takes away while this lives. Both wait for the
// device, so it must last only until the work on them is queued.
struct HeldBytes {
  Buffer bytes;
  std::shared_ptr<void> awake;
  std::shared_ptr<void> unshrunk;
};

// The buffer's bytes, once other code's work on them is done. That takes a wait
// for the device if they are lent or adopted. Fails if they are asleep.
absl::StatusOr<HeldBytes> Settled(const stowage_buffer& buffer);

// A copy between any kinds, which is done when it returns.
absl::Status CopyNow(const Buffer& to, const Buffer& from);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_BUFFER_H_
