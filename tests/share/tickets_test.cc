// What an importer refuses, and tickets on sockets.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/share/ticket_format.h"
#include "stowage/tests/share/party.h"

namespace stowage::test {
namespace {

using enum ErrorKind;
using Tickets = CudaTest;
using Damage = std::function<void(ShareTicket&)>;

struct SocketPair {
  explicit SocketPair(int type = SOCK_STREAM) {
    std::array<int, 2> ends{-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, type, 0, ends.data()), 0);
    sender = Descriptor(ends[0]);
    receiver = Descriptor(ends[1]);
  }

  Descriptor sender;
  Descriptor receiver;
};

Descriptor NullDevice() { return Descriptor(open("/dev/null", O_RDWR)); }

Damage InHeader(void (*change)(TicketHeader&)) {
  return [=](ShareTicket& ticket) {
    TicketHeader header = TicketHeader::Of(ticket).value();
    change(header);
    ticket.bytes = header.ToBytes();
  };
}

Damage WithNullAt(TicketDescriptor place) {
  return [=](ShareTicket& ticket) { ticket.descriptors[place] = NullDevice(); };
}

void UnsealBoard(ShareTicket& ticket) {
  Descriptor& board = ticket.descriptors[kTicketBoard];
  struct stat facts{};
  ASSERT_EQ(fstat(board.get(), &facts), 0);
  board = Descriptor(memfd_create("unsealed", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(board.get(), facts.st_size), 0);
}

TEST_F(Tickets, EachFaultIsNamedAndLeavesNothingOpen) {
  const std::vector<std::pair<std::string, Damage>> faults{
      {"some other message", InHeader([](auto& h) { h.magic[0] = 'x'; })},
      {"has version 2", InHeader([](auto& h) { h.version = 2; })},
      {"does not see", InHeader([](auto& h) { h.device[0] ^= 1; })},
      {"impossible sizes", InHeader([](auto& h) { h.size = 0; })},
      {"impossible sizes", InHeader([](auto& h) { h.size = h.page_size + 1; })},
      {"impossible sizes", InHeader([](auto& h) { h.page_size += 1; })},
      {"not the size", InHeader([](auto& h) { h.page_size *= 2; })},
      {"not the size", InHeader([](auto& h) { h.size = h.page_size /= 2; })},
      {"not the size", InHeader([](auto& h) { h.page_size = -kPageSize; })},
      {"has 5 bytes", [](auto& t) { t.bytes.resize(5); }},
      {"has 47 bytes", [](auto& t) { t.bytes.pop_back(); }},
      {"with 0 descriptors", [](auto& t) { t.descriptors.clear(); }},
      {"with 2 descriptors", [](auto& t) { t.descriptors.pop_back(); }},
      {"with 200 descriptors",
       [](auto& t) {
         while (t.descriptors.size() < 200)
           t.descriptors.push_back(NullDevice());
       }},
      {"not device memory", WithNullAt(kTicketMemory)},
      {"sealed file", WithNullAt(kTicketBoard)},
      {"sealed file", UnsealBoard},
      {"not a Unix socket", WithNullAt(kTicketBell)},
  };
  const Party party;
  ASSERT_OK_AND_ASSIGN(const UniqueBuffer buffer,
                       party.storage->AllocBuffer(2 * kPageSize, kShareable));
  party.Offer(buffer);
  const DriverUsage before = CurrentUsage();
  for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
    const SocketPair sockets(type);
    const int64_t descriptors = OpenDescriptorCount();
    for (const auto& [text, damage] : faults) {
      ShareTicket sent = party.Offer(buffer).ticket;
      damage(sent);
      EXPECT_THAT(ImportBuffer(*party.storage, sent),
                  FailsWith(kInvalidArgument, text));
      ASSERT_OK(SendMessage(sockets.sender.get(), sent, Deadline(kNoWait)));
      const auto received = ReceiveTicket(sockets.receiver.get(), kNoWait);
      EXPECT_THAT(received.ok()
                      ? ImportBuffer(*party.storage, *received).status()
                      : received.status(),
                  FailsWith(kInvalidArgument, text));
    }
    EXPECT_EQ(OpenDescriptorCount(), descriptors);
  }
  EXPECT_EQ(CurrentUsage(), before);
}

TEST_F(Tickets, TheDeviceIsCheckedByItsUuidAndAgainstTheMemory) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  const Party first(0);
  const Party second(1);
  ShareTicket ticket = second.Offer(second.New(1)).ticket;
  EXPECT_EQ(DeviceOfTicket(ticket).value(), 1);
  EXPECT_THAT(ImportBuffer(*first.storage, ticket),
              FailsWith(kInvalidArgument, "is for device 1"));
  InHeader([](auto& header) { header.device = UuidOf(0).value(); })(ticket);
  EXPECT_THAT(ImportBuffer(*first.storage, ticket),
              FailsWith(kInvalidArgument, "not on the GPU that it names"));
}

TEST_F(Tickets, DescriptorsCloseOnExecAndOtherDataStaysInTheSocket) {
  const Party party;
  const SocketPair sockets;
  const int on = 1;
  ASSERT_EQ(setsockopt(sockets.receiver.get(), SOL_SOCKET, SO_PASSCRED, &on,
                       sizeof(on)),
            0);
  const auto expect_close_on_exec = [](const ShareTicket& ticket) {
    for (const Descriptor& descriptor : ticket.descriptors) {
      EXPECT_EQ(fcntl(descriptor.get(), F_GETFD), FD_CLOEXEC);
    }
  };
  for (const uint64_t seed : {1, 2}) {
    ShareTicket ticket = party.Offer(party.New(seed)).ticket;
    expect_close_on_exec(ticket);
    ASSERT_OK(SendTicket(sockets.sender.get(), std::move(ticket)));
    ASSERT_EQ(write(sockets.sender.get(), "ab", 2), 2);
  }
  for (const uint64_t seed : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(const ShareTicket ticket,
                         ReceiveTicket(sockets.receiver.get()));
    expect_close_on_exec(ticket);
    party.Verify(ImportBuffer(*party.storage, ticket).value().buffer, seed);
    std::string text(2, ' ');
    ASSERT_EQ(read(sockets.receiver.get(), text.data(), 2), 2);
    EXPECT_EQ(text, "ab");
  }
}

TEST_F(Tickets, ASocketThatCannotServeGivesAnErrorAndNoSignal) {
  const Party party;
  const UniqueBuffer buffer = party.New(1);
  const auto send = [&](int socket) {
    return SendTicket(socket, party.Offer(buffer).ticket, kNoWait);
  };
  const SocketPair datagrams(SOCK_DGRAM);
  const Descriptor file = NullDevice();
  for (const int wrong : {-1, file.get(), datagrams.sender.get()}) {
    EXPECT_THAT(send(wrong), FailsWith(kInvalidArgument, "not a Unix socket"));
    EXPECT_THAT(ReceiveTicket(wrong),
                FailsWith(kInvalidArgument, "not a Unix socket"));
  }

  SocketPair sockets(SOCK_SEQPACKET);
  EXPECT_THAT(ReceiveTicket(sockets.receiver.get(), Timeout(1)),
              FailsWithErrno(ETIMEDOUT));
  const SocketMessage chatter{std::string(1000, 'x')};
  while (SendMessage(sockets.sender.get(), chatter, Deadline(kNoWait)).ok()) {
  }
  EXPECT_THAT(send(sockets.sender.get()), FailsWithErrno(ETIMEDOUT));
  EXPECT_THAT(ReceiveTicket(sockets.receiver.get()),
              FailsWith(kInvalidArgument, "longer"));
  sockets.receiver = {};
  EXPECT_THAT(send(sockets.sender.get()), FailsWithErrno(EPIPE));

  SocketPair stream;
  stream.receiver = {};
  EXPECT_THAT(send(stream.sender.get()), FailsWithErrno(EPIPE));
}

TEST_F(Tickets, ASendThatTimedOutCanBeTriedAgain) {
  const Party party;
  const SocketPair sockets(SOCK_SEQPACKET);
  const int sender = sockets.sender.get();
  const int receiver = sockets.receiver.get();
  while (SendMessage(sender, {"x"}, Deadline(kNoWait)).ok()) {
  }
  Export offer = party.Offer(party.New(1));
  const auto send = [&] {
    return SendTicket(sender, std::move(offer.ticket), kNoWait);
  };
  EXPECT_THAT(send(), FailsWithErrno(ETIMEDOUT));
  while (ReceiveMessage(receiver, 1, Deadline(kNoWait)).ok()) {
  }
  ASSERT_OK(send());
  EXPECT_THAT(offer.ticket.descriptors, ::testing::IsEmpty());
  ASSERT_OK_AND_ASSIGN(const ShareTicket ticket, ReceiveTicket(receiver));
  party.Verify(ImportBuffer(*party.storage, ticket).value().buffer, 1);
}

TEST_F(Tickets, AWaitThatOnlyLooksSeesThatTheOtherSideIsGone) {
  const Party party;
  Export offer = party.Offer(party.New(1));
  ASSERT_OK_AND_ASSIGN(auto imported,
                       ImportBuffer(*party.storage, offer.ticket));
  Synchronize(party.stream);
  ASSERT_OK(imported.link.Signal(party.stream.handle));
  imported.link = {};
  ASSERT_OK(offer.link.Wait(kNoWait));
  EXPECT_THAT(offer.link.Wait(kNoWait), FailsWithErrno(EPIPE));
}

TEST_F(Tickets, ASocketThatDoesNotBlockIsWaitedFor) {
  const Party party;
  const SocketPair sockets(SOCK_STREAM | SOCK_NONBLOCK);
  const std::jthread receiver(
      [&] { EXPECT_OK(ReceiveTicket(sockets.receiver.get())); });
  EXPECT_OK(SendTicket(sockets.sender.get(), party.Offer(party.New(1)).ticket));
}

TEST_F(Tickets, RunningOutOfDescriptorsIsNamed) {
  const Party party;
  const SocketPair sockets;
  ASSERT_OK(SendTicket(sockets.sender.get(), party.Offer(party.New(1)).ticket));
  Synchronize(party.stream);
  ExpectPassesInForkedChild([&] {
    // Room for one of the three.
    const int lowest_free = NullDevice().get();
    const auto limit = static_cast<rlim_t>(lowest_free) + 1;
    const rlimit few{limit, limit};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    EXPECT_THAT(ReceiveTicket(sockets.receiver.get()), FailsWithErrno(EMFILE));
    EXPECT_EQ(NullDevice().get(), lowest_free);
  });
}

}  // namespace
}  // namespace stowage::test
