// Two processes write one device buffer, and each sees the other's bytes.

#include "stowage/cuda_backend/share/share.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"

namespace {

absl::Status Offer(int socket) {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  STOWAGE_ASSIGN_OR_RETURN(const auto buffer,
                           lane->storage().Alloc(4 << 20, {.shareable = true}));
  STOWAGE_RETURN_IF_ERROR(lane->Fill(buffer, 1));
  STOWAGE_RETURN_IF_ERROR(lane->Expect(buffer, 1));
  STOWAGE_ASSIGN_OR_RETURN(auto exported,
                           stowage::ExportBuffer(lane->storage(), buffer));
  STOWAGE_RETURN_IF_ERROR(
      stowage::SendTicket(socket, std::move(exported.ticket)));

  STOWAGE_RETURN_IF_ERROR(exported.link.Wait());
  STOWAGE_RETURN_IF_ERROR(lane->Expect(buffer, 2));
  std::cout << "Each process saw what the other wrote.\n";
  return absl::OkStatus();
}

absl::Status Accept(int socket) {
  STOWAGE_ASSIGN_OR_RETURN(const auto lane, example::Lane::Create());
  STOWAGE_ASSIGN_OR_RETURN(const auto ticket, stowage::ReceiveTicket(socket));
  // Waits for the work that came before the export.
  STOWAGE_ASSIGN_OR_RETURN(auto imported,
                           stowage::ImportBuffer(lane->storage(), ticket));
  STOWAGE_RETURN_IF_ERROR(lane->Expect(imported.buffer.handle(), 1));

  STOWAGE_RETURN_IF_ERROR(lane->Fill(imported.buffer.handle(), 2));
  STOWAGE_RETURN_IF_ERROR(imported.link.Signal(lane->storage().stream()));
  // The signal goes out behind the fill, so the process must last until then.
  return lane->copier().Wait();
}

}  // namespace

int main() {
  std::array<int, 2> sockets;
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) {
    return example::ExitStatus(stowage::ErrnoError("socketpair"));
  }
  // Before either process has started the driver.
  const pid_t child = fork();
  if (child < 0) return example::ExitStatus(stowage::ErrnoError("fork"));
  close(sockets[child == 0 ? 0 : 1]);
  if (child == 0) return example::ExitStatus(Accept(sockets[1]));

  const int own_status = example::ExitStatus(Offer(sockets[0]));
  close(sockets[0]);
  int child_status = 0;
  return waitpid(child, &child_status, 0) == child && child_status == 0
             ? own_status
             : EXIT_FAILURE;
}
