#include "stowage/cuda_backend/share/unix_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

// Room for the 253 descriptors that a message can have, and for the credentials
// and labels that the socket's owner may have asked for.
constexpr size_t kControlSize = 4096;
// SCM_PIDFD, which older headers lack: the sender's process as a descriptor.
constexpr int kProcessDescriptor = 4;

// -1 if `socket` is none.
int OptionOf(int socket, int option) {
  int value = 0;
  socklen_t size = sizeof(value);
  return getsockopt(socket, SOL_SOCKET, option, &value, &size) == 0 ? value
                                                                    : -1;
}

bool ShouldRetry() { return errno == EAGAIN || errno == EINTR; }

// Those that were sent. Any other that came with them is closed.
std::vector<Descriptor> TakeDescriptors(msghdr& header) {
  std::vector<Descriptor> sent;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr;
       part = CMSG_NXTHDR(&header, part)) {
    const int type = part->cmsg_type;
    if (type != SCM_RIGHTS && type != kProcessDescriptor) continue;
    std::vector<int> numbers((part->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(part), numbers.size() * sizeof(int));
    for (const int number : numbers) {
      Descriptor descriptor(number);
      if (type == SCM_RIGHTS) sent.push_back(std::move(descriptor));
    }
  }
  return sent;
}

}  // namespace

absl::Status CheckUnixSocket(int socket, absl::string_view name) {
  const int type = OptionOf(socket, SO_TYPE);
  if (OptionOf(socket, SO_DOMAIN) == AF_UNIX &&
      (type == SOCK_STREAM || type == SOCK_SEQPACKET)) {
    return absl::OkStatus();
  }
  return MakeError(
      ErrorKind::kInvalidArgument,
      absl::StrCat(
          name, " is not a Unix socket of type SOCK_STREAM or SOCK_SEQPACKET"));
}

absl::Status SendMessage(int socket, const SocketMessage& message,
                         const Deadline& deadline) {
  std::vector<int> numbers;
  numbers.reserve(message.descriptors.size());
  for (const Descriptor& descriptor : message.descriptors)
    numbers.push_back(descriptor.get());
  const size_t numbers_size = numbers.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(numbers_size));
  iovec bytes{const_cast<char*>(message.bytes.data()), message.bytes.size()};
  msghdr header{.msg_iov = &bytes, .msg_iovlen = 1};
  if (!numbers.empty()) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    cmsghdr* const part = CMSG_FIRSTHDR(&header);
    part->cmsg_len = CMSG_LEN(numbers_size);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(part), numbers.data(), numbers_size);
  }
  while (sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET)
      return PeerGoneError("the message was sent");
    if (!ShouldRetry()) return ErrnoError("sendmsg");
    STOWAGE_RETURN_IF_ERROR(
        deadline.Await(socket, POLLOUT, "room in the socket"));
  }
  return absl::OkStatus();
}

absl::StatusOr<SocketMessage> ReceiveMessage(int socket, size_t size,
                                             const Deadline& deadline) {
  SocketMessage message{.bytes = std::string(size, '\0')};
  std::vector<char> control(kControlSize);
  iovec bytes{message.bytes.data(), size};
  msghdr header{.msg_iov = &bytes,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  ssize_t count = 0;
  while ((count = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)) <
         0) {
    if (errno == ECONNRESET) return PeerGoneError("it sent a message");
    if (!ShouldRetry()) return ErrnoError("recvmsg");
    STOWAGE_RETURN_IF_ERROR(
        deadline.Await(socket, POLLIN, "a message on the socket"));
  }
  message.descriptors = TakeDescriptors(header);
  if (count == 0) return PeerGoneError("it sent a message");
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    return MakeError(ErrorKind::kSystem,
                     "the message's descriptors were dropped: this process may "
                     "be at its limit of open files",
                     NativeCode{NativeCode::Domain::kErrno, EMFILE});
  }
  if ((header.msg_flags & MSG_TRUNC) != 0) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("the message is longer than the ", size,
                                  " bytes expected"));
  }
  message.bytes.resize(static_cast<size_t>(count));
  return message;
}

}  // namespace stowage
