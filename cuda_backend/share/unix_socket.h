// Messages of bytes and descriptors on a Unix socket. No call raises SIGPIPE,
// or depends on whether the socket blocks.

#ifndef STOWAGE_CUDA_BACKEND_SHARE_UNIX_SOCKET_H_
#define STOWAGE_CUDA_BACKEND_SHARE_UNIX_SOCKET_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "stowage/cuda_backend/share/deadline.h"
#include "stowage/runtime/buffer/descriptor.h"

namespace stowage {

struct SocketMessage {
  std::string bytes;
  std::vector<Descriptor> descriptors;
};

// Fails with kInvalidArgument, calling it `name`, unless `socket` is a Unix
// socket of a type that reports when its other end closes.
absl::Status CheckUnixSocket(int socket, absl::string_view name);

// `message` is small enough for the kernel to take it whole, or not at all.
absl::Status SendMessage(int socket, const SocketMessage& message,
                         const Deadline& deadline);

// Reads one message of at most `size` bytes. Its descriptors close on exec.
absl::StatusOr<SocketMessage> ReceiveMessage(int socket, size_t size,
                                             const Deadline& deadline);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_UNIX_SOCKET_H_
