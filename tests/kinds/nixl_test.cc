// Real NIXL, between two processes on the loopback interface.

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/integrations/nixl/nixl_agent.h"
#include "stowage/runtime/buffer/file.h"
#include "stowage/runtime/buffer/file_buffer.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/kinds/host_bytes.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/cuda_test.h"
#include "stowage/tests/support/peer_process.h"

// NOLINTBEGIN(concurrency-mt-unsafe): the environment is set before any thread.

namespace stowage::test {
namespace {

using enum ErrorKind;

constexpr uint64_t kSize = 3 * kMiB + 7;

absl::Status Finish(const NixlAgent::Started& started) {
  return started.ok() ? (*started)->Wait() : started.status();
}

class NixlTest : public CudaTest {
 protected:
  static void SetUpTestSuite() {
    setenv("UCX_NET_DEVICES", "lo", 1);
    setenv("UCX_TLS", OnRealGpu() ? "tcp,cuda_copy" : "tcp", 1);
    unsetenv("NIXL_ETCD_ENDPOINTS");
    unsetenv("NIXL_TELEMETRY_ENABLE");
  }

  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    const char* library = std::getenv("NIXL_LIBRARY");
    if (library == nullptr) GTEST_SKIP() << "NIXL_LIBRARY is not set";
    ASSERT_OK_AND_ASSIGN(
        agent_, NixlAgent::Create(is_peer_ ? "peer" : "owner", library));
    ASSERT_OK_AND_ASSIGN(copier_, Copier::Create());
  }

  HostBytes Read(const Buffer& buffer) {
    HostBytes bytes(buffer.size());
    EXPECT_OK(copier_->Copy(ViewOf(bytes), buffer));
    return bytes;
  }
  void Write(const Buffer& buffer, uint64_t seed) {
    ASSERT_OK(copier_->Copy(buffer, ViewOf(RandomBytes(kSize, seed))));
    ASSERT_OK(copier_->Wait());
  }

  // Runs this test once more in a second process, and serves it `buffer` until
  // it has passed.
  void Serve(const Buffer& buffer) {
    ASSERT_OK(agent_->Register(buffer));
    ASSERT_OK_AND_ASSIGN(const std::string metadata, agent_->Metadata());
    PeerProcess peer(SOCK_SEQPACKET);
    for (const std::string& message : {metadata, buffer.region().ToString()}) {
      ASSERT_EQ(write(peer.socket(), message.data(), message.size()),
                message.size());
    }
    peer.ExpectPasses();
  }

  // The second process's part: the owner's buffer.
  Region Connect() {
    const auto receive = [channel = PeerProcess::SocketInPeer()] {
      std::string message(64 * kKiB, '\0');
      message.resize(read(channel, message.data(), message.size()));
      return message;
    };
    EXPECT_EQ(agent_->AddPeer(receive()).value_or(""), "owner");
    return Region::Parse(receive()).value_or(Region());
  }

  // The peer reads the owner's bytes, and writes others in their place.
  void Exchange(Storage& storage) {
    ASSERT_OK_AND_ASSIGN(const Buffer whole, storage.AllocBuffer(kSize + 9));
    const Buffer buffer = *whole.Slice(5, kSize);
    if (is_peer_) {
      const Region remote = Connect();
      ASSERT_OK(Finish(agent_->Read(buffer, "owner", remote)));
      EXPECT_EQ(FirstDifference(Read(buffer), RandomBytes(kSize, 1)), -1);
      Write(buffer, 2);
      ASSERT_OK(Finish(agent_->Write("owner", remote, buffer)));
      EXPECT_OK(agent_->RemovePeer("owner"));
    } else {
      Write(buffer, 1);
      Serve(buffer);
      EXPECT_EQ(FirstDifference(Read(buffer), RandomBytes(kSize, 2)), -1);
    }
  }

  const bool is_peer_ = PeerProcess::IsPeer();
  std::shared_ptr<NixlAgent> agent_;
  std::unique_ptr<Copier> copier_;
};

TEST_F(NixlTest, SystemMemoryMovesBothWays) {
  Exchange(**SystemStorage::Create());
}

TEST_F(NixlTest, PinnedMemoryMovesBothWays) {
  Exchange(**PinnedStorage::Create());
}

TEST_F(NixlTest, DeviceMemoryMovesBothWays) {
  if (!OnRealGpu()) GTEST_SKIP() << "UCX calls the real driver";
  Exchange(**CudaStorage::Create());
}

TEST_F(NixlTest, AScratchFileArrivesInThePeersNamedFile) {
  const std::string path = absl::StrCat(::testing::TempDir(), "arrived-",
                                        is_peer_ ? getppid() : getpid());
  const HostBytes room(kSize);
  const Buffer memory = ViewOf(room);
  if (is_peer_) {
    ASSERT_OK(Finish(agent_->Read(memory, "owner", Connect())));
    ASSERT_OK_AND_ASSIGN(const Buffer named, OpenFileBuffer(path, kSize));
    ASSERT_OK(Finish(agent_->Copy(named, memory)));
    return;
  }
  const absl::Cleanup remove = [&] { unlink(path.c_str()); };
  ASSERT_OK_AND_ASSIGN(const auto disk,
                       DiskStorage::Create(::testing::TempDir()));
  ASSERT_OK_AND_ASSIGN(const Buffer scratch, disk->AllocBuffer(kSize));
  Write(scratch, 1);
  ASSERT_OK(Finish(agent_->Copy(memory, scratch)));
  Serve(memory);
  ASSERT_OK_AND_ASSIGN(const Buffer arrived, OpenFileBufferForReading(path));
  EXPECT_EQ(FirstDifference(Read(arrived), RandomBytes(kSize, 1)), -1);
}

TEST_F(NixlTest, ABufferIsDescribedAndLeavesTheMetadataWhenItEnds) {
  const HostBytes bytes(100);
  ASSERT_OK_AND_ASSIGN(const std::string before, agent_->Metadata());
  Buffer view = *ViewOf(bytes).Slice(10, 20);
  for (int time = 0; time < 2; ++time) {
    ASSERT_OK_AND_ASSIGN(const auto descriptor, agent_->Register(view));
    EXPECT_EQ(descriptor, (NixlDescriptor{view.region().address, 20}));
  }
  const size_t registered = agent_->Metadata()->size();
  EXPECT_GT(registered, before.size());
  view = {};
  EXPECT_LT(agent_->Metadata()->size(), registered);
}

TEST_F(NixlTest, APeerStaysUntilItsTransfersAreDone) {
  ASSERT_OK_AND_ASSIGN(const auto other,
                       NixlAgent::Create("other", std::getenv("NIXL_LIBRARY")));
  const HostBytes sent = RandomBytes(10 * kSize, 1);
  const HostBytes room(sent.size());
  const Buffer source = ViewOf(sent);
  ASSERT_OK(other->Register(source));
  ASSERT_OK(agent_->AddPeer(*other->Metadata()));
  ASSERT_OK_AND_ASSIGN(const auto transfer,
                       agent_->Read(ViewOf(room), "other", source.region()));
  EXPECT_THAT(agent_->RemovePeer("other"),
              FailsWith(kInvalidArgument, "under way"));
  ASSERT_OK(transfer->Wait());
  EXPECT_EQ(FirstDifference(room, sent), -1);
  EXPECT_OK(agent_->RemovePeer("other"));
}

TEST_F(NixlTest, ATransferStartsBehindItsBuffersStreamUnlessToldNotTo) {
  const TestStream stream;
  ASSERT_OK_AND_ASSIGN(const auto pinned,
                       PinnedStorage::Create(0, stream.handle));
  ASSERT_OK_AND_ASSIGN(const auto disk,
                       DiskStorage::Create(::testing::TempDir()));
  ASSERT_OK_AND_ASSIGN(const Buffer memory, pinned->AllocBuffer(4096));
  ASSERT_OK_AND_ASSIGN(const Buffer file, disk->AllocBuffer(4096));
  Lag(stream, std::chrono::milliseconds(200));
  FillPattern(stream, memory.region().address, 4096, 1);
  ASSERT_OK(Finish(agent_->Copy(file, memory)));
  Synchronize(stream);
  EXPECT_EQ(Read(file), Read(memory));

  ASSERT_OK_AND_ASSIGN(const auto eager,
                       NixlAgent::Create("eager", std::getenv("NIXL_LIBRARY"),
                                         NixlAgent::Ordering::kByCaller));
  const Gate gate(stream);
  EXPECT_OK(Finish(eager->Copy(file, memory)));
}

TEST_F(NixlTest, AFileTooLongForOneSystemCallIsReadWhole) {
  if (OnRealGpu()) GTEST_SKIP() << "UCX would pin the whole buffer";
  constexpr uint64_t kLong = 2 * kGiB + kMiB;
  ASSERT_OK_AND_ASSIGN(const Descriptor sparse, NewMemoryFile("file", kLong));
  ASSERT_EQ(pwrite(sparse.get(), "!", 1, kLong - 1), 1);
  // The same few pages over and over, so that this takes little memory.
  ASSERT_OK_AND_ASSIGN(const Descriptor pages, NewMemoryFile("ring", 2 * kMiB));
  auto* start = static_cast<char*>(
      mmap(nullptr, kLong, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(start, MAP_FAILED);
  const absl::Cleanup unmap = [&] { munmap(start, kLong); };
  for (char* at = start; at < start + 2 * kGiB; at += 2 * kMiB) {
    ASSERT_EQ(mmap(at, 2 * kMiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                   pages.get(), 0),
              at);
  }
  EXPECT_OK(Finish(agent_->Copy(
      Buffer::Unowned({reinterpret_cast<uint64_t>(start), kLong}),
      Buffer::Unowned({0, kLong, StorageKind::Disk(sparse.get())}))));
  EXPECT_EQ(start[kLong - 1], '!');
}

TEST_F(NixlTest, ACopyThatNixlCannotMakeIsRefusedByName) {
  ASSERT_OK_AND_ASSIGN(const auto disk,
                       DiskStorage::Create(::testing::TempDir()));
  ASSERT_OK_AND_ASSIGN(const auto gpu, CudaStorage::Create());
  const Buffer file = *disk->AllocBuffer(100);
  const auto refused = FailsWith(kInvalidArgument, "use a Copier");
  EXPECT_THAT(agent_->Copy(file, *disk->AllocBuffer(100)), refused);
  EXPECT_THAT(agent_->Copy(*gpu->AllocBuffer(100), file), refused);
  EXPECT_THAT(agent_->Copy(ViewOf(HostBytes(100)), ViewOf(HostBytes(100))),
              refused);
}

TEST_F(NixlTest, ASleepingBufferIsRefused) {
  ASSERT_OK_AND_ASSIGN(const auto gpu, CudaStorage::Create());
  ASSERT_OK_AND_ASSIGN(const auto group,
                       SleepGroup::Create(gpu->device(), "cache"));
  ASSERT_OK_AND_ASSIGN(const Buffer buffer,
                       gpu->AllocBuffer(100, {.group = group.get()}));
  ASSERT_OK(group->Sleep(nullptr));
  EXPECT_THAT(agent_->Register(buffer), FailsWith(kAsleep));
  EXPECT_THAT(agent_->Write("peer", {256, 100}, buffer), FailsWith(kAsleep));
}

TEST_F(NixlTest, AForkedChildCanDropTheAgent) {
  ExpectPassesInForkedChild([&] {
    alarm(10);
    agent_ = nullptr;
  });
  EXPECT_OK(agent_->Metadata());
}

TEST_F(NixlTest, AFailureKeepsItsCodeAndTheBuffer) {
  const auto owner = std::make_shared<int>();
  const HostBytes bytes(100);
  // UCX refuses device memory that turns out to be the host's.
  const Buffer impostor = Buffer::Own(
      {ViewOf(bytes).region().address, 100, StorageKind::Device(0)}, owner);
  const absl::Status status = agent_->Register(impostor).status();
  ASSERT_THAT(status, FailsWith(kSystem, "registering device:0"));
  EXPECT_EQ(NativeCodeOf(status)->domain, NativeCode::Domain::kNixl);
  EXPECT_EQ(impostor.FindRegistration("nixl/owner"), nullptr);
  EXPECT_EQ(owner.use_count(), 2);

  EXPECT_THAT(agent_->Read(ViewOf(bytes), "nobody", {256, 100}),
              FailsWith(kSystem, "nobody"));
  EXPECT_THAT(agent_->Read(ViewOf(bytes), "nobody", {256, 99}),
              FailsWith(kInvalidArgument, "sizes"));
  EXPECT_THAT(agent_->AddPeer("not metadata"), FailsWith(kSystem));
  EXPECT_THAT(NixlAgent::Create("a", "absent.so"),
              FailsWith(kUnavailable, "absent.so"));
}

}  // namespace
}  // namespace stowage::test

// NOLINTEND(concurrency-mt-unsafe)
