// Eight threads, each with a stream, share a pool under a tight limit and pass
// buffers to each other. An operation is an allocation, a free, or a kernel
// that writes or checks all of a buffer.

#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <deque>
#include <iostream>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/soak/soak.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/recorded_event.h"
#include "stowage/tests/support/test_kernels.h"
#include "stowage/tests/support/test_stream.h"

namespace stowage::test {
namespace {

constexpr int kThreads = 8;
constexpr uint64_t kLiveBudget = 768 * kMiB;
constexpr uint64_t kLimit = kGiB;
constexpr size_t kMostBuffersPerThread = 512;

class Worker;

struct Buffer {
  Worker* owner = nullptr;
  uint64_t size = 0;
  uint64_t seed = 0;
  // One of these two is set.
  StorageHandle handle;
  CUdeviceptr pointer = 0;
  // Behind a pointer's fill, once another stream is to read it. A handle needs
  // no such help.
  std::unique_ptr<RecordedEvent> filled;
};

struct Crew {
  std::deque<Worker> workers;
  std::barrier<> all_stopped{kThreads};
  std::atomic<uint64_t> live_bytes = 0;
  std::atomic<int64_t> operations = 0;
  std::atomic<int64_t> handed_over = 0;
  std::atomic<int64_t> refusals = 0;
};

class Worker {
 public:
  Worker(Crew& crew, const std::shared_ptr<CudaDevice>& device, uint64_t seed)
      : crew_(crew),
        device_(*device),
        storage_(CudaStorage::Create(device, stream_.handle).value()),
        random_(seed) {}

  void Run() {
    while (crew_.operations < soak_flags.operations &&
           !::testing::Test::HasFailure()) {
      for (int i = 0; i < 64; ++i) Step();
      // Without this a GPU keeps up, and every fence has passed when asked.
      if (OneIn(2)) Lag(stream_, std::chrono::microseconds(random_() % 1000));
      Report();
    }
    crew_.all_stopped.arrive_and_wait();
    while (!buffers_.empty()) CheckAndFree(TakeAny());
    for (Buffer& buffer : TakeMail()) CheckAndFree(std::move(buffer));
    Report();
  }

 private:
  bool OneIn(uint64_t n) { return random_() % n == 0; }

  // Mostly small, since a launch then costs more than its bytes.
  uint64_t DrawSize() {
    const uint64_t most =
        OneIn(64) ? 32 * kMiB : uint64_t{256} << random_() % 13;
    return 1 + random_() % most;
  }

  void Step() {
    for (Buffer& buffer : TakeMail()) Receive(std::move(buffer));
    const uint64_t size = DrawSize();
    if (buffers_.size() < kMostBuffersPerThread && !OneIn(3) &&
        TryAllocate(size)) {
      return;
    }
    if (buffers_.empty()) return;
    if (OneIn(16)) {
      Send(TakeAny(), crew_.workers[random_() % kThreads]);
    } else {
      CheckAndFree(TakeAny());
    }
  }

  bool TryAllocate(uint64_t size) {
    Buffer buffer{.owner = this, .size = size};
    if (crew_.live_bytes.fetch_add(size) + size > kLiveBudget ||
        !Place(buffer)) {
      crew_.live_bytes -= size;
      return false;
    }
    ++operations_;
    Fill(buffer);
    Flush();
    buffers_.push_back(std::move(buffer));
    return true;
  }

  bool Place(Buffer& buffer) {
    absl::Status status;
    if (OneIn(2)) {
      const auto handle = storage_->Alloc(buffer.size);
      status = handle.status();
      buffer.handle = handle.value_or(StorageHandle{});
    } else {
      const auto pointer = device_.Malloc(buffer.size, stream_.handle);
      status = pointer.status();
      buffer.pointer = pointer.value_or(0);
    }
    if (KindOf(status) == ErrorKind::kOutOfMemory) {
      ++crew_.refusals;
    } else {
      EXPECT_OK(status);
    }
    return status.ok();
  }

  void Send(Buffer buffer, Worker& to) {
    if (buffer.pointer != 0 && buffer.filled == nullptr) {
      buffer.filled = std::make_unique<RecordedEvent>(stream_);
    }
    ++crew_.handed_over;
    const std::lock_guard lock(to.mail_mutex_);
    to.mail_.push_back(std::move(buffer));
  }

  // Frees another thread's buffer, or uses it and sends it home, where nothing
  // but the pool keeps its memory from being reused too soon.
  void Receive(Buffer buffer) {
    if (buffer.owner == this || OneIn(2)) {
      CheckAndFree(std::move(buffer));
      return;
    }
    Check(buffer);
    if (buffer.pointer != 0) {
      EXPECT_OK(device_.RecordStream(buffer.pointer, stream_.handle));
    } else if (OneIn(2)) {
      Fill(buffer);
    }
    Flush();
    Worker& owner = *buffer.owner;
    Send(std::move(buffer), owner);
  }

  void CheckAndFree(Buffer buffer) {
    Check(buffer);
    if (buffer.pointer != 0) {
      EXPECT_OK(device_.Free(buffer.pointer, stream_.handle));
    } else {
      Worker& through = OneIn(2) ? *this : *buffer.owner;
      EXPECT_OK(through.storage_->Dealloc(buffer.handle.id));
      Flush();
    }
    ++operations_;
    crew_.live_bytes -= buffer.size;
  }

  void Fill(Buffer& buffer) {
    buffer.seed = random_();
    if (const CUdeviceptr address = Resolve(buffer)) {
      FillPattern(stream_, address, buffer.size, buffer.seed);
      ++operations_;
    }
  }

  void Check(const Buffer& buffer) {
    if (buffer.filled != nullptr) {
      EXPECT_CUDA(buffer.filled->AwaitOn(stream_));
    }
    if (const CUdeviceptr address = Resolve(buffer)) {
      VerifyPattern(stream_, address, buffer.size, buffer.seed);
      ++operations_;
    }
  }

  // 0 once the test has failed.
  CUdeviceptr Resolve(const Buffer& buffer) {
    if (buffer.pointer != 0) return buffer.pointer;
    const auto resource = storage_->Get(buffer.handle);
    EXPECT_OK(resource);
    return resource.ok() ? resource->pointer : 0;
  }

  void Flush() { EXPECT_OK(storage_->Flush()); }

  Buffer TakeAny() {
    std::swap(buffers_[random_() % buffers_.size()], buffers_.back());
    Buffer buffer = std::move(buffers_.back());
    buffers_.pop_back();
    return buffer;
  }

  std::vector<Buffer> TakeMail() {
    const std::lock_guard lock(mail_mutex_);
    return std::exchange(mail_, {});
  }

  void Report() {
    constexpr int64_t kMillion = 1'000'000;
    const int64_t before = crew_.operations.fetch_add(operations_);
    const int64_t after = before + std::exchange(operations_, 0);
    if (before / kMillion != after / kMillion) {
      std::cout << absl::StrFormat("%d million operations\n", after / kMillion)
                << std::flush;
    }
  }

  Crew& crew_;
  CudaDevice& device_;
  const TestStream stream_;
  const std::unique_ptr<CudaStorage> storage_;
  std::mt19937_64 random_;
  std::vector<Buffer> buffers_;
  // Since the last Report.
  int64_t operations_ = 0;
  std::mutex mail_mutex_;
  std::vector<Buffer> mail_;
};

TEST_F(SoakTest, ThreadsShareATightLimitWithoutAWrongByte) {
  ASSERT_OK(device_->pool().SetLimit(kLimit));
  const int64_t stream_waits = CallCount(DriverCall::kStreamWaitEvent);
  const int64_t host_waits = HostWaitCount();
  Crew crew;
  for (int i = 0; i < kThreads; ++i) {
    crew.workers.emplace_back(crew, device_, soak_flags.seed * kThreads + i);
  }
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (Worker& worker : crew.workers) {
      threads.emplace_back(&Worker::Run, &worker);
    }
  }

  const Statistics statistics = device_->pool().statistics();
  SynchronizeDevices();
  const uint64_t wrong_bytes = TakeWrongBytes();
  std::cout << absl::StreamFormat(
                   "%d operations, %d wrong bytes, %d buffers handed over, %d "
                   "stream waits, %d host waits, %d refusals under a limit of "
                   "%s\n",
                   crew.operations.load(), wrong_bytes, crew.handed_over.load(),
                   CallCount(DriverCall::kStreamWaitEvent) - stream_waits,
                   HostWaitCount() - host_waits, crew.refusals.load(),
                   FormatBytes(kLimit))
            << statistics << '\n';
  EXPECT_EQ(wrong_bytes, 0);
  EXPECT_EQ(statistics.live_bytes, 0);
  EXPECT_LE(crew.refusals.load(), statistics.allocations / 100);
  if (device_->backing() == CudaDevice::Backing::kVirtualMemory) {
    EXPECT_LE(statistics.peak_held_bytes, kLimit);
  }
}

}  // namespace
}  // namespace stowage::test
