#ifndef STOWAGE_INTEGRATIONS_C_BUFFER_H_
#define STOWAGE_INTEGRATIONS_C_BUFFER_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/buffer/buffer.h"

struct stowage_buffer {
  stowage::Buffer share;
};

namespace stowage::c {

// Gives `result` to the C caller.
absl::Status Deliver(absl::StatusOr<Buffer> result, stowage_buffer** out);

// The buffer's bytes, once other code's work on them is done. That takes a wait
// for the device if they are lent or adopted.
absl::StatusOr<Buffer> Settled(const stowage_buffer& buffer);

// A copy between any kinds, which is done when it returns.
absl::Status CopyNow(const Buffer& to, const Buffer& from);

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_BUFFER_H_
