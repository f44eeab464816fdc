// One buffer on several streams, and on several devices.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "stowage/tests/streams/stream_scenario.h"

namespace stowage::test {
namespace {

TEST_P(EitherInterface,
       ABufferUsedOnThreeStreamsIsNotReusedUntilAllHavePassed) {
  std::array<Client, 3> users = {NewClient(), NewClient(), NewClient()};
  Client& owner = users[0];
  Client bystander = NewClient();
  for (const uint64_t size : {kSmall, kLarge}) {
    for (const Client& slowest : users) {
      const Buffer buffer = owner.NewFilled(size);
      SynchronizeDevices();
      slowest.FallBehind();
      for (Client& user : users) {
        if (&user != &owner) user.Announce(buffer);
        user.Verify(buffer);
      }
      owner.Free(buffer);
      bystander.Scribble(size);
      owner.Scribble(size);
    }
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Handles, ABorrowerMayLaunchAfterTheOwnerHasFreedAndFlushed) {
  Client owner = NewClient();
  Client borrower = NewClient();
  for (const uint64_t size : {kSmall, kLarge}) {
    const Buffer buffer = owner.NewFilled(size);
    ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                         borrower.storage().Get(buffer.handle));
    owner.Free(buffer);
    owner.Scribble(size);
    ASSERT_OK(pool().Trim());
    EXPECT_EQ(pool().statistics().pending_bytes, size);

    EXPECT_OK(borrower.storage().KernelArguments({resource}));
    borrower.FallBehind();
    VerifyPattern(borrower.stream(), resource.pointer, size, buffer.seed);
    ASSERT_OK(borrower.storage().Flush());
    owner.Scribble(size);
    EXPECT_THAT(borrower.storage().KernelArguments({resource}),
                FailsWith(ErrorKind::kStaleBinding));
    ExpectAllMemoryToReturn();
  }
}

TEST_P(Handles, EachUserWaitsForTheOneBeforeWithNoHostWait) {
  Client owner = NewClient();
  Client first = NewClient();
  Client second = NewClient();
  Buffer buffer = owner.NewFilled(kSmall);
  const int64_t waits = HostWaitCount();
  Client* writer = &owner;
  for (Client* reader : {&first, &second, &owner, &second, &first, &owner}) {
    writer->FallBehind();
    writer->Refill(buffer);
    reader->Verify(buffer);
    Synchronize(reader->stream());
    writer = reader;
  }
  EXPECT_EQ(HostWaitCount(), waits);
}

TEST_P(Handles, TheOwnersGetWaitsForABorrowerThatHasNotFlushed) {
  Client owner = NewClient();
  Client borrower = NewClient();
  Buffer buffer = owner.NewFilled(kSmall);
  ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                       borrower.storage().Get(buffer.handle));
  for (const bool flush : {false, true}) {
    borrower.FallBehind();
    FillPattern(borrower.stream(), resource.pointer, kSmall, ++buffer.seed);
    if (flush) {
      ASSERT_OK(borrower.storage().Flush());
    }
    owner.Verify(buffer);
    Synchronize(owner.stream());
  }
}

TEST_P(Handles, ABorrowerWaitsForEachReplayOnTheOwnersStream) {
  Client owner = NewClient();
  Client borrower = NewClient();
  Buffer input = owner.NewFilled(kSmall);
  std::array<Buffer, 2> outputs = {owner.NewFilled(kSmall)};
  TestGraph graph(owner.stream());
  owner.Copy(outputs[0], input);
  outputs[1] = owner.NewCopy(input);
  ASSERT_CUDA(graph.End());
  for (int round = 0; round < 6; ++round) {
    owner.FallBehind();
    owner.Refill(input);
    graph.Launch(owner.stream());
    Buffer& output = outputs[round / 3];
    output.seed = input.seed;
    borrower.Verify(output);
    Synchronize(borrower.stream());
  }
}

TEST_P(Handles, ABorrowerWaitsForEachReplayOnABufferThatIsKeptInPlace) {
  Client owner = NewClient();
  Client borrower = NewClient();
  Buffer buffer = owner.NewFilled(kSmall);
  ASSERT_OK_AND_ASSIGN(const StorageResource raw,
                       owner.storage().Get(buffer.handle));
  ASSERT_OK(owner.storage().KeepInPlace(buffer.handle.id));
  borrower.Verify(buffer);
  Synchronize(borrower.stream());
  TestGraph graph(owner.stream());
  FillPattern(owner.stream(), raw.pointer, kSmall, ++buffer.seed);
  ASSERT_CUDA(graph.End());
  owner.FallBehind();
  graph.Launch(owner.stream());
  borrower.Verify(buffer);
  Synchronize(borrower.stream());
}

TEST_P(Handles, ABorrowerThatHasWaitedPutsNoWaitsInItsGraph) {
  Client owner = NewClient();
  Client borrower = NewClient();
  const Buffer weights = owner.NewFilled(kSmall);
  borrower.Verify(weights);
  const int64_t waits = CallCount(DriverCall::kStreamWaitEvent);
  TestGraph graph(borrower.stream());
  for (int i = 0; i < 3; ++i) borrower.Verify(weights);
  ASSERT_CUDA(graph.End());
  EXPECT_EQ(CallCount(DriverCall::kStreamWaitEvent), waits);
}

TEST_P(Handles, ABindingOfAnEndedBorrowStaysStaleThroughTheNext) {
  Client owner = NewClient();
  Client borrower = NewClient();
  CudaStorage& storage = borrower.storage();
  const StorageHandle handle = owner.NewFilled(kSmall).handle;
  ASSERT_OK_AND_ASSIGN(const StorageResource ended, storage.Get(handle));
  ASSERT_OK(storage.Flush());
  ASSERT_OK_AND_ASSIGN(const StorageResource first, storage.Get(handle));
  ASSERT_OK_AND_ASSIGN(const StorageResource latest, storage.Get(handle));
  EXPECT_THAT(storage.KernelArguments({ended}),
              FailsWith(ErrorKind::kStaleBinding));
  EXPECT_OK(storage.KernelArguments({first, latest}));
}

TEST_P(Handles, TheOwnersGetIsFreeOfDriverCallsOnceItHasWaited) {
  Client owner = NewClient();
  const Buffer buffer = owner.NewFilled(kSmall);
  NewClient().Verify(buffer);
  owner.Verify(buffer);
  const int64_t calls = CallCount();
  EXPECT_OK(owner.storage().Get(buffer.handle));
  EXPECT_EQ(CallCount(), calls);
}

TEST_P(Handles, ABorrowOutlivesItsOwnerOrItsBorrower) {
  for (const bool owner_goes : {true, false}) {
    std::optional<Client> owner(std::in_place, device_, interface());
    std::optional<Client> borrower(std::in_place, device_, interface());
    const Buffer buffer = owner->NewFilled(kLarge);
    ASSERT_OK_AND_ASSIGN(const StorageResource resource,
                         borrower->storage().Get(buffer.handle));
    borrower->FallBehind();
    VerifyPattern(borrower->stream(), resource.pointer, kLarge, buffer.seed);
    if (owner_goes) {
      owner.reset();
      NewClient().Scribble(kLarge);
    } else {
      borrower.reset();
      owner->Free(buffer);
      owner->Scribble(kLarge);
    }
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Handles, AFlushRecordsAtMostOneEvent) {
  Client lender = NewClient();
  const TestStream stream;
  for (CUstream handle :
       {stream.handle, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    Client client(device_, interface(), handle);
    CudaStorage& storage = client.storage();
    std::vector<Buffer> own(8);
    for (Buffer& buffer : own) buffer = client.NewFilled(4 * kMiB);
    for (const Buffer& buffer : own) {
      ASSERT_OK(storage.Get(lender.NewFilled(kSmall).handle));
      ASSERT_OK(storage.Dealloc(buffer.handle.id));
    }
    const int64_t events = CallCount(DriverCall::kEventRecord);
    ASSERT_OK(storage.Flush());
    ASSERT_OK(storage.Flush());
    EXPECT_EQ(CallCount(DriverCall::kEventRecord) - events, 1) << handle;
  }
}

TEST_P(Pointers, ReuseWaitsForBothTheAllocatingAndTheFreeingStream) {
  std::array<Client, 2> users = {NewClient(), NewClient()};
  Client bystander = NewClient();
  for (const uint64_t size : {kSmall, kLarge}) {
    for (const int slow : {0, 1}) {
      const Buffer buffer = users[0].NewFilled(size);
      SynchronizeDevices();
      users[slow].FallBehind();
      users[slow].Verify(buffer);
      users[1].Free(buffer);
      bystander.Scribble(size);
      users[1 - slow].Scribble(size);
    }
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Pointers, AProducerAndAConsumerStreamHoldLittle) {
  Client producer = NewClient();
  Client consumer = NewClient();
  for (int round = 0; round < 200; ++round) {
    const Buffer buffer = producer.NewFilled(kLarge / 8);
    Synchronize(producer.stream());
    consumer.Verify(buffer);
    consumer.Free(buffer);
    Synchronize(consumer.stream());
  }
  EXPECT_LE(pool().statistics().peak_held_bytes, 2 * kLarge);
}

TEST_P(EitherInterface, APeerDeviceUsesABufferAndHoldsBackItsReuse) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  ASSERT_OK_AND_ASSIGN(const auto peer_device,
                       CudaDevice::Create(1, backing()));
  Client owner = NewClient();
  Client peer(peer_device, interface());
  // One from before the peer has access, and one from new pages after.
  for (const uint64_t size : {kSmall, kLarge}) {
    const Buffer buffer = owner.NewFilled(size);
    if (interface() == Interface::kPointers) {
      Synchronize(owner.stream());
      ASSERT_OK(device_->EnablePeerAccess(1));
      ASSERT_OK(device_->RecordStream(buffer.pointer, peer.stream().handle));
    }
    peer.FallBehind();
    peer.Verify(buffer);
    owner.Free(buffer);
    owner.Scribble(size);
  }
  ExpectAllMemoryToReturn();
}

TEST_P(Handles, AnotherPoolOnTheSameDeviceCannotBorrow) {
  ASSERT_OK_AND_ASSIGN(const auto other_pool, CudaDevice::Create(0, backing()));
  Client owner = NewClient();
  Client stranger(other_pool, interface());
  const Buffer buffer = owner.NewFilled(kSmall);
  EXPECT_THAT(stranger.storage().Get(buffer.handle),
              FailsWith(ErrorKind::kForeignId));
  EXPECT_THAT(stranger.storage().Dealloc(buffer.handle.id),
              FailsWith(ErrorKind::kForeignId));
  owner.Verify(buffer);
}

}  // namespace
}  // namespace stowage::test
