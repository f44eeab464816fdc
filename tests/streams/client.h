#ifndef STOWAGE_TESTS_STREAMS_CLIENT_H_
#define STOWAGE_TESTS_STREAMS_CLIENT_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {

enum class Interface { kHandles, kPointers };

struct Buffer {
  // Through pointers only its size is set.
  StorageHandle handle;
  // Through handles it is not set.
  CUdeviceptr pointer = 0;
  // Of the pattern that it should hold.
  uint64_t seed = 0;
};

// The code on one stream that uses a device's pool, through either interface.
// A method that returns no status fails the test on an error. Only Scribble
// waits for the stream.
class Client {
 public:
  // On a new stream, which goes with the client.
  Client(std::shared_ptr<CudaDevice> device, Interface interface,
         CUstream_flags flags = CU_STREAM_NON_BLOCKING);
  Client(std::shared_ptr<CudaDevice> device, Interface interface,
         CUstream stream);

  StreamRef stream() const { return stream_; }
  // Through handles only.
  CudaStorage& storage() { return *storage_; }

  absl::StatusOr<Buffer> Allocate(uint64_t size);
  Buffer NewFilled(uint64_t size);
  // A new buffer that gets the bytes of `from`.
  Buffer NewCopy(const Buffer& from);
  // Through handles, this flushes too.
  void Free(const Buffer& buffer);

  // Each queues one kernel; through handles, with the launch helper.
  void Refill(Buffer& buffer);
  void Verify(const Buffer& buffer);
  void Copy(Buffer& to, const Buffer& from);

  // What the pointer interface asks for before the use of another stream's
  // buffer. Handles need nothing.
  void Announce(const Buffer& buffer);

  // Makes the stream's later work run long after the test's next few calls.
  void FallBehind() const;

  // Overwrites whatever memory the pool will give this stream for `size` bytes,
  // waits for that, and frees it again.
  void Scribble(uint64_t size);

 private:
  void Open(Interface interface);

  const std::shared_ptr<CudaDevice> device_;
  std::optional<TestStream> own_stream_;
  StreamRef stream_;
  std::unique_ptr<CudaStorage> storage_;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_STREAMS_CLIENT_H_
