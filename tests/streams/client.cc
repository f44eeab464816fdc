#include "stowage/tests/streams/client.h"

#include <array>
#include <atomic>
#include <chrono>
#include <utility>

#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/runtime/error.h"

namespace stowage::test {
namespace {

constexpr LaunchShape kShape = {.grid = {128}, .block = {256}};

}  // namespace

Client::Client(std::shared_ptr<CudaDevice> device, Interface interface,
               CUstream_flags flags)
    : device_(std::move(device)),
      stream_(own_stream_.emplace(device_->context().device(), flags)) {
  Open(interface);
}

Client::Client(std::shared_ptr<CudaDevice> device, Interface interface,
               CUstream stream)
    : device_(std::move(device)), stream_{stream, device_->context().device()} {
  Open(interface);
}

void Client::Open(Interface interface) {
  if (interface == Interface::kPointers) return;
  ASSERT_OK_AND_ASSIGN(storage_, CudaStorage::Create(device_, stream_.handle));
}

absl::StatusOr<Buffer> Client::Allocate(uint64_t size) {
  Buffer buffer{.handle = {.size = size}};
  if (storage_ != nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(buffer.handle, storage_->Alloc(size));
  } else {
    STOWAGE_ASSIGN_OR_RETURN(buffer.pointer,
                             device_->Malloc(size, stream_.handle));
  }
  return buffer;
}

Buffer Client::NewFilled(uint64_t size) {
  Buffer buffer;
  [&] {
    ASSERT_OK_AND_ASSIGN(buffer, Allocate(size));
    Refill(buffer);
  }();
  return buffer;
}

Buffer Client::NewCopy(const Buffer& from) {
  Buffer buffer;
  [&] {
    ASSERT_OK_AND_ASSIGN(buffer, Allocate(from.handle.size));
    Copy(buffer, from);
  }();
  return buffer;
}

void Client::Free(const Buffer& buffer) {
  if (storage_ == nullptr) {
    EXPECT_OK(device_->Free(buffer.pointer, stream_.handle));
    return;
  }
  EXPECT_OK(storage_->Dealloc(buffer.handle.id));
  EXPECT_OK(storage_->Flush());
}

void Client::Refill(Buffer& buffer) {
  static std::atomic<uint64_t> seeds = 0;
  buffer.seed = ++seeds;
  const uint64_t size = buffer.handle.size;
  if (storage_ == nullptr) {
    FillPattern(stream_, buffer.pointer, size, buffer.seed);
    return;
  }
  EXPECT_OK(Launch(*storage_, KernelsOf(stream_.device).fill, kShape,
                   {buffer.handle, size, PatternStart(buffer.seed)}));
}

void Client::Verify(const Buffer& buffer) {
  const uint64_t size = buffer.handle.size;
  if (storage_ == nullptr) {
    VerifyPattern(stream_, buffer.pointer, size, buffer.seed);
    return;
  }
  const TestKernels& kernels = KernelsOf(stream_.device);
  EXPECT_OK(Launch(
      *storage_, kernels.verify, kShape,
      {buffer.handle, size, PatternStart(buffer.seed), kernels.wrong_bytes}));
}

void Client::Copy(Buffer& to, const Buffer& from) {
  to.seed = from.seed;
  const uint64_t size = from.handle.size;
  if (storage_ == nullptr) {
    CopyBytes(stream_, to.pointer, from.pointer, size);
    return;
  }
  EXPECT_OK(Launch(*storage_, KernelsOf(stream_.device).copy, kShape,
                   {to.handle, from.handle, size}));
}

void Client::Announce(const Buffer& buffer) {
  EXPECT_OK(device_->RecordStream(buffer.pointer, stream_.handle));
}

void Client::FallBehind() const { Lag(stream_, std::chrono::milliseconds(30)); }

void Client::Scribble(uint64_t size) {
  std::array<Buffer, 4> buffers;
  for (Buffer& buffer : buffers) buffer = NewFilled(size);
  Synchronize(stream_);
  for (const Buffer& buffer : buffers) Free(buffer);
}

}  // namespace stowage::test
