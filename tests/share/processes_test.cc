// Sharing between two real processes, either of which may die.

#include <grp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <tuple>
#include <utility>

#include "stowage/tests/share/party.h"
#include "stowage/tests/support/peer_process.h"

namespace stowage::test {
namespace {

class TwoProcesses : public CudaTest {
 protected:
  // The peer has no privilege, and no process without one can look into it.
  static void SetUpTestSuite() {
    if (!PeerProcess::IsPeer()) return;
    constexpr uid_t kNobody = 65534;
    if (setgroups(0, nullptr) == 0 && setgid(kNobody) == 0) {
      ASSERT_EQ(setuid(kNobody), 0);
    }
    ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
  }

  static ImportedBuffer Receive(int socket, const Party& party) {
    return ImportBuffer(*party.storage, ReceiveTicket(socket).value()).value();
  }
  static ShareLink Send(int socket, const Party& party,
                        const UniqueBuffer& buffer) {
    Export offer = party.Offer(buffer);
    EXPECT_OK(SendTicket(socket, std::move(offer.ticket)));
    return std::move(offer.link);
  }

  // Plain bytes between the tickets.
  static void Tell(int socket) { ASSERT_EQ(write(socket, "!", 1), 1); }
  static void Hear(int socket) {
    char byte = 0;
    ASSERT_EQ(read(socket, &byte, 1), 1);
  }
  // Returns when the first process has gone, if it does not kill this one.
  static void AwaitDeath() {
    char byte = 0;
    std::ignore = read(PeerProcess::SocketInPeer(), &byte, 1);
  }
};

TEST_F(TwoProcesses, TakeTurnsAndSeeNoOtherBytes) {
  constexpr uint64_t kRounds = 5;
  const Party party;
  if (PeerProcess::IsPeer()) {
    auto [buffer, link] = Receive(PeerProcess::SocketInPeer(), party);
    ASSERT_EQ(buffer.region().size, kSize);
    EXPECT_EQ(
        party.CountNonZero(buffer.region().address + kSize, kPageSize - kSize),
        0);
    for (uint64_t round = 0; round < kRounds; ++round) {
      party.Verify(buffer, 2 * round);
      Lag(party.stream, kLag);
      party.Fill(buffer, 2 * round + 1);
      ASSERT_OK(link.Signal(party.stream.handle));
      ASSERT_OK(link.Wait());
    }
    return;
  }
  PeerProcess peer;
  const UniqueBuffer before = party.New(100);
  const UniqueBuffer buffer = party.New(101);
  const UniqueBuffer after = party.New(102);
  Lag(party.stream, kLag);
  party.Fill(buffer, 0);
  ShareLink link = Send(peer.socket(), party, buffer);
  for (uint64_t round = 0; round < kRounds; ++round) {
    ASSERT_OK(link.Wait());
    party.Verify(buffer, 2 * round + 1);
    Lag(party.stream, kLag);
    party.Fill(buffer, 2 * round + 2);
    ASSERT_OK(link.Signal(party.stream.handle));
  }
  peer.ExpectPasses();
}

TEST_F(TwoProcesses, TheImporterOutlivesTheExporter) {
  const Party party;
  if (PeerProcess::IsPeer()) {
    const int socket = PeerProcess::SocketInPeer();
    const UniqueBuffer mapped = party.New(1);
    const UniqueBuffer in_transit = party.New(2);
    const UniqueBuffer unfinished = party.New(3);
    Synchronize(party.stream);
    const ShareLink first = Send(socket, party, mapped);
    Hear(socket);
    const ShareLink second = Send(socket, party, in_transit);
    const Gate gate(party.stream);
    const ShareLink third = Send(socket, party, unfinished);
    Tell(socket);
    return AwaitDeath();
  }
  PeerProcess peer(SOCK_SEQPACKET);
  auto [buffer, link] = Receive(peer.socket(), party);
  Tell(peer.socket());
  ASSERT_OK_AND_ASSIGN(const ShareTicket in_transit,
                       ReceiveTicket(peer.socket()));
  ASSERT_OK_AND_ASSIGN(const ShareTicket unfinished,
                       ReceiveTicket(peer.socket()));
  Hear(peer.socket());
  peer.Kill();

  EXPECT_THAT(link.Wait(), FailsWithErrno(EPIPE));
  EXPECT_OK(link.Signal(party.stream.handle));
  party.Verify(buffer, 1);
  party.Fill(buffer, 4);
  party.Verify(buffer, 4);
  ASSERT_OK_AND_ASSIGN(const ImportedBuffer late,
                       ImportBuffer(*party.storage, in_transit));
  party.Verify(late.buffer, 2);
  EXPECT_THAT(ImportBuffer(*party.storage, unfinished), FailsWithErrno(EPIPE));
  EXPECT_THAT(ReceiveTicket(peer.socket()), FailsWithErrno(EPIPE));
}

TEST_F(TwoProcesses, TheExporterOutlivesAnImporterWhoseForkLivesOn) {
  const Party party;
  if (PeerProcess::IsPeer()) {
    auto [buffer, link] = Receive(PeerProcess::SocketInPeer(), party);
    if (fork() == 0) {
      AwaitDeath();
      _exit(0);
    }
    const Gate gate(party.stream);
    ASSERT_OK(link.Signal(party.stream.handle));
    Tell(PeerProcess::SocketInPeer());
    return AwaitDeath();
  }
  PeerProcess peer;
  UniqueBuffer buffer = party.New(1);
  ShareLink link = Send(peer.socket(), party, buffer);
  Hear(peer.socket());
  EXPECT_THAT(link.Wait(kNoWait), FailsWithErrno(ETIMEDOUT));
  peer.Kill();

  EXPECT_THAT(link.Wait(), FailsWithErrno(EPIPE));
  EXPECT_OK(link.Signal(party.stream.handle));
  party.Verify(buffer, 1);
  buffer = {};
  ASSERT_OK(party.storage->pool().Trim());
  EXPECT_EQ(party.storage->pool().statistics().held_bytes, 0);
}

TEST_F(TwoProcesses, AKernelsFaultEndsTheOtherSidesWait) {
  if (PeerProcess::IsPeer()) {
    const Party party;
    auto [buffer, link] = Receive(PeerProcess::SocketInPeer(), party);
    Gate gate(party.stream);
    Trap(party.stream);
    ASSERT_OK(link.Signal(party.stream.handle));
    gate.Open();
    return AwaitDeath();
  }
  const Party party;
  const PeerProcess peer;
  const UniqueBuffer buffer = party.New(1);
  ShareLink link = Send(peer.socket(), party, buffer);
  EXPECT_THAT(link.Wait(),
              FailsWith(ErrorKind::kDriver, "the other process's work"));
  party.Verify(buffer, 1);
}

}  // namespace
}  // namespace stowage::test
