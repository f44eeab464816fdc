// Several threads, and their per-thread default streams.

#include <cstdint>
#include <future>
#include <latch>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "stowage/tests/streams/stream_scenario.h"

namespace stowage::test {
namespace {

TEST_P(EitherInterface, PerThreadStreamsOfSeveralThreadsAndDevicesStayApart) {
  std::vector<std::shared_ptr<CudaDevice>> devices = {device_};
  if (DeviceCount() > 1) {
    ASSERT_OK_AND_ASSIGN(devices.emplace_back(),
                         CudaDevice::Create(1, backing()));
  }
  for (const uint64_t size : {kSmall, kLarge}) {
    for (const auto& slow_device : devices) {
      Client slow(slow_device, interface(), CU_STREAM_PER_THREAD);
      const Buffer buffer = slow.NewFilled(size);
      slow.FallBehind();
      slow.Verify(buffer);
      slow.Free(buffer);
      std::vector<std::jthread> threads(3);
      for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
          for (const auto& device : devices) {
            Client(device, interface(), CU_STREAM_PER_THREAD).Scribble(size);
          }
        });
      }
    }
  }
  ExpectAllMemoryToReturn();
}

TEST_P(EitherInterface, AThreadExitsWithWorkQueuedAndAnotherFreesItsBuffers) {
  for (const uint64_t size : {kSmall, kLarge}) {
    std::optional<Client> client;
    Buffer buffer;
    std::thread([&] {
      client.emplace(device_, interface(), CU_STREAM_PER_THREAD);
      buffer = client->NewFilled(size);
      client->FallBehind();
      client->Verify(buffer);
    }).join();
    const auto scribble = [&] {
      Client(device_, interface(), CU_STREAM_PER_THREAD).Scribble(size);
    };
    // The new thread may take over the old one's place in the library.
    std::thread([&] {
      client->Free(buffer);
      scribble();
    }).join();
    scribble();
    ExpectAllMemoryToReturn();
  }
}

TEST_P(EitherInterface, ALivingThreadsPerThreadMemoryIsTakenSafely) {
  ASSERT_OK(pool().SetLimit(kLarge));
  Client idle(device_, interface(), CU_STREAM_PER_THREAD);
  const Buffer buffer = idle.NewFilled(kLarge);
  idle.FallBehind();
  idle.Verify(buffer);
  idle.Free(buffer);
  std::thread([&] {
    Client taker = NewClient();
    taker.Verify(taker.NewFilled(kLarge));
    Synchronize(taker.stream());
  }).join();
}

TEST_P(Handles, ABorrowWaitsForThePerThreadStreamOfALivingOrAnExitedThread) {
  Client borrower = NewClient();
  for (const bool exited : {false, true}) {
    std::optional<Client> owner;
    std::promise<Buffer> made;
    std::latch may_exit(1);
    std::jthread thread([&] {
      owner.emplace(device_, interface(), CU_STREAM_PER_THREAD);
      Buffer buffer = owner->NewFilled(kSmall);
      owner->FallBehind();
      owner->Refill(buffer);
      made.set_value(buffer);
      if (!exited) may_exit.wait();
    });
    if (exited) thread.join();
    const Buffer buffer = made.get_future().get();
    EXPECT_THAT(owner->storage().Get(buffer.handle),
                FailsWith(ErrorKind::kInvalidArgument, "another thread's"));
    borrower.Verify(buffer);
    Synchronize(borrower.stream());
    may_exit.count_down();
  }
}

TEST_P(EitherInterface, AStreamHasWhatItFreedAgainAtOnce) {
  STOWAGE_REQUIRE_VIRTUAL_MEMORY();
  const TestStream stream;
  for (CUstream handle :
       {stream.handle, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    Client client(device_, interface(), handle);
    const auto new_address = [&] {
      const Buffer buffer = client.NewFilled(kSmall);
      const CUdeviceptr address =
          interface() == Interface::kPointers
              ? buffer.pointer
              : client.storage().Get(buffer.handle)->pointer;
      client.Free(buffer);
      return address;
    };
    const CUdeviceptr first = new_address();
    EXPECT_EQ(new_address(), first) << handle;
  }
}

TEST_P(EitherInterface, OtherThreadsFreeBuffersWhileTheirStreamAllocates) {
  constexpr int kThreads = 3;
  constexpr int kBuffers = 300;
  Client owner = NewClient();
  std::vector<std::promise<Buffer>> buffers(kBuffers);
  std::vector<std::future<Buffer>> arrivals;
  arrivals.reserve(kBuffers);
  for (auto& buffer : buffers) arrivals.push_back(buffer.get_future());
  {
    std::vector<std::jthread> threads(kThreads);
    for (int first = 0; first < kThreads; ++first) {
      threads[first] = std::jthread([&, first] {
        Client sibling = NewClient();
        for (int i = first; i < kBuffers; i += kThreads) {
          const Buffer buffer = arrivals[i].get();
          if (i % 2 == 0) {
            sibling.Free(buffer);
          } else if (interface() == Interface::kPointers) {
            owner.Free(buffer);
          } else {
            EXPECT_OK(owner.storage().Dealloc(buffer.handle.id));
          }
        }
      });
    }
    for (int i = 0; i < kBuffers; ++i) {
      const Buffer buffer = owner.NewFilled(i % 5 == 0 ? 3 * kMiB : kSmall + i);
      owner.Verify(buffer);
      buffers[i].set_value(buffer);
    }
  }
  owner.Scribble(kSmall);
  ExpectAllMemoryToReturn();
}

}  // namespace
}  // namespace stowage::test
