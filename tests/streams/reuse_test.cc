// How memory that one stream has freed gets to the others.

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "stowage/tests/streams/stream_scenario.h"

namespace stowage::test {
namespace {

TEST_P(EitherInterface, MemoryFreedOnOneStreamServesOthersWithNoHostWait) {
  constexpr int kStreams = 24;
  std::deque<Client> clients;
  for (int i = 0; i < kStreams; ++i) clients.emplace_back(device_, interface());
  const int64_t waits = HostWaitCount();
  for (Client& client : clients) {
    const Buffer buffer = client.NewFilled(kLarge);
    client.Verify(buffer);
    client.Free(buffer);
    SynchronizeDevices();
  }
  EXPECT_EQ(HostWaitCount(), waits);
  // A fence that the pool has only just recorded need not have passed.
  EXPECT_LE(pool().statistics().peak_held_bytes, kLarge * kStreams / 3);
}

TEST_P(EitherInterface, NoStreamWaitsForAnotherWhileTheCardHasRoom) {
  Client busy = NewClient();
  Client other = NewClient();
  const std::array buffers = {busy.NewFilled(kSmall), busy.NewFilled(kLarge)};
  const Gate gate(busy.stream());
  for (const Buffer& buffer : buffers) {
    busy.Verify(buffer);
    busy.Free(buffer);
  }
  const int64_t waits = CallCount(DriverCall::kStreamWaitEvent);
  other.Scribble(kSmall);
  other.Scribble(kLarge);
  EXPECT_EQ(CallCount(DriverCall::kStreamWaitEvent), waits);
}

TEST_P(EitherInterface, TheOnlyMemoryThatFitsIsTakenFromABusyStreamSafely) {
  ASSERT_OK(pool().SetLimit(kLarge));
  Client first = NewClient();
  Client second = NewClient();
  const int64_t waits = HostWaitCount();
  for (Client* client : {&first, &second, &first}) {
    const Buffer buffer = client->NewFilled(kLarge);
    client->FallBehind();
    client->Verify(buffer);
    client->Free(buffer);
  }
  EXPECT_EQ(HostWaitCount(), waits);
}

TEST_P(EitherInterface, ABusyStreamsSmallBlocksServeTheOnlyLargeRequest) {
  ASSERT_OK(pool().SetLimit(8 * kMiB));
  Client busy = NewClient();
  Client other = NewClient();
  std::vector<Buffer> blocks(96);
  for (Buffer& block : blocks) block = busy.NewFilled(64 * kKiB);
  busy.FallBehind();
  for (const Buffer& block : blocks) {
    busy.Verify(block);
    busy.Free(block);
  }
  other.Verify(other.NewFilled(8 * kMiB));
  Synchronize(other.stream());
}

TEST_P(EitherInterface, TheOnlyMemoryThatFitsWaitsForItsBusyBorrower) {
  ASSERT_OK(pool().SetLimit(kLarge));
  Client owner = NewClient();
  Client borrower = NewClient();
  Client other = NewClient();
  for (Client* taker : {&owner, &other}) {
    const Buffer buffer = owner.NewFilled(kLarge);
    Synchronize(owner.stream());
    borrower.FallBehind();
    borrower.Announce(buffer);
    borrower.Verify(buffer);
    owner.Free(buffer);

    const Buffer next = taker->NewFilled(kLarge);
    taker->Verify(next);
    Synchronize(taker->stream());
    taker->Free(next);
  }
}

TEST_P(Handles, TakingABorrowedBuffersMemoryHoldsUpOnlyTheTaker) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  ASSERT_OK(pool().SetLimit(kLarge));
  Client owner = NewClient();
  Client borrower = NewClient();
  Client taker = NewClient();
  const Buffer buffer = owner.NewFilled(kLarge);
  Synchronize(owner.stream());
  Gate gate(borrower.stream());
  borrower.Verify(buffer);
  owner.Free(buffer);
  const Buffer half = taker.NewFilled(kLarge / 2);
  Synchronize(owner.stream());

  // The owner's stream has no head start on the other half either.
  owner.Verify(owner.NewFilled(kLarge / 2));
  gate.Open();
  Synchronize(owner.stream());
  taker.Verify(half);
}

TEST_P(EitherInterface, FreesRecycleWhileAnotherStreamIsStalled) {
  Client stalled = NewClient();
  std::array<Client, 2> clients = {NewClient(), NewClient()};
  const Buffer stuck = stalled.NewFilled(kLarge);
  const Buffer lent = clients[0].NewFilled(kLarge);
  Synchronize(clients[0].stream());
  const Gate gate(stalled.stream());
  stalled.Verify(stuck);
  stalled.Free(stuck);
  stalled.Announce(lent);
  stalled.Verify(lent);
  clients[0].Free(lent);

  // These frees wait for fences too, and come after the stalled ones.
  for (int round = 0; round < 64; ++round) {
    Client& owner = clients[round % 2];
    Client& borrower = clients[1 - round % 2];
    const Buffer buffer = owner.NewFilled(kLarge);
    Synchronize(owner.stream());
    borrower.Announce(buffer);
    borrower.Verify(buffer);
    owner.Free(buffer);
    Synchronize(borrower.stream());
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 6 * kLarge);
}

TEST_P(EitherInterface, ANewStreamWithABusyDeadOnesHandleGetsNoneOfItsMemory) {
  // A real handle is a heap address, which comes back often but not always.
  int reuses = 0;
  for (int round = 0; round < 100 && reuses < 4; ++round) {
    const uint64_t size = reuses % 2 == 0 ? kSmall : kLarge;
    std::optional<Client> client(std::in_place, device_, interface());
    CUstream handle = client->stream().handle;
    const std::array buffers = {client->NewFilled(size),
                                client->NewFilled(size)};
    client->FallBehind();
    for (const Buffer& buffer : buffers) {
      client->Verify(buffer);
      client->Free(buffer);
    }
    client.emplace(device_, interface());
    reuses += client->stream().handle == handle ? 1 : 0;
    client->Scribble(size);
  }
  ExpectAllMemoryToReturn();
  if (reuses < 2) GTEST_SKIP() << "the driver did not reuse a handle";
}

// The fake reports any call on a destroyed stream.
TEST_P(EitherInterface, ADeadStreamIsNotTouchedAndItsMemoryComesBack) {
  Client survivor = NewClient();
  ASSERT_OK(pool().SetLimit(kLarge));
  {
    Client doomed = NewClient();
    const std::array buffers = {doomed.NewFilled(kLarge / 2),
                                doomed.NewFilled(kSmall)};
    doomed.FallBehind();
    for (const Buffer& buffer : buffers) {
      doomed.Verify(buffer);
      doomed.Free(buffer);
    }
  }
  const Buffer everything = survivor.NewFilled(kLarge);
  survivor.Verify(everything);
  Synchronize(survivor.stream());
  survivor.Free(everything);
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, ShortLivedStreamsDoNotPileUpMemory) {
  for (int round = 0; round < 100; ++round) {
    SynchronizeDevices();
    Client client = NewClient();
    for (const uint64_t size : {kLarge, kSmall}) {
      const Buffer buffer = client.NewFilled(size);
      client.Verify(buffer);
      client.Free(buffer);
    }
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 3 * kLarge);
}

TEST_P(Pointers, ABufferOutlivesItsBusyStream) {
  Client survivor = NewClient();
  // The new stream has the dead one's handle, and may or may not have
  // allocated.
  for (const int freer : {0, 1, 2}) {
    std::optional<Client> client(std::in_place, device_, interface());
    const Buffer buffer = client->NewFilled(kLarge);
    client->FallBehind();
    client->Verify(buffer);
    client.emplace(device_, interface());
    if (freer == 2) client->Scribble(kSmall);
    (freer == 0 ? survivor : *client).Free(buffer);
    client->Scribble(kLarge);
    survivor.Scribble(kLarge);
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Handles, AStoragesLiveBuffersAreNotReusedUnderItsLastKernels) {
  Client survivor = NewClient();
  {
    Client doomed = NewClient();
    const Buffer buffer = doomed.NewFilled(kLarge);
    doomed.FallBehind();
    doomed.Verify(buffer);
  }
  survivor.Scribble(kLarge);
  ExpectAllMemoryToReturn();
}

}  // namespace
}  // namespace stowage::test
