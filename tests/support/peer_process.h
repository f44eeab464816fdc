#ifndef STOWAGE_TESTS_SUPPORT_PEER_PROCESS_H_
#define STOWAGE_TESTS_SUPPORT_PEER_PROCESS_H_

#include <sys/socket.h>
#include <sys/types.h>

#include "stowage/runtime/buffer/descriptor.h"

namespace stowage::test {

// Runs the current test once more, in a new process that is joined to this one
// by a Unix socket. The test's body asks IsPeer which part it has.
class PeerProcess {
 public:
  static bool IsPeer();
  static int SocketInPeer();

  explicit PeerProcess(int socket_type = SOCK_STREAM);
  ~PeerProcess() { Kill(); }
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;

  int socket() const { return socket_.get(); }

  // Both return once the process is gone.
  void ExpectPasses();
  void Kill();

 private:
  Descriptor socket_;
  pid_t process_ = 0;  // 0 once it is gone.
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_PEER_PROCESS_H_
