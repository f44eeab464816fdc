#ifndef STOWAGE_TESTS_SHARE_PARTY_H_
#define STOWAGE_TESTS_SHARE_PARTY_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/share/share.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {

inline constexpr uint64_t kSize = kMiB + 13;
inline constexpr uint64_t kPageSize = 2 * kMiB;
inline constexpr Placement kShareable{.shareable = true};
inline constexpr Timeout kNoWait{0};
inline constexpr std::chrono::milliseconds kLag{20};

MATCHER_P(FailsWithErrno, value, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "which is " << status;
  return KindOf(status) == ErrorKind::kSystem &&
         NativeCodeOf(status) == NativeCode{NativeCode::Domain::kErrno, value};
}

inline int64_t OpenDescriptorCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       {});
}

// What one process has: a pool, and a storage on a stream.
struct Party {
  explicit Party(int ordinal = 0)
      : stream(ordinal),
        device(*CudaDevice::Create(ordinal)),
        storage(*CudaStorage::Create(device, stream.handle)) {}

  // A shareable buffer, which the stream goes on to fill.
  UniqueBuffer New(uint64_t seed) const {
    UniqueBuffer buffer = storage->AllocBuffer(kSize, kShareable).value();
    Fill(buffer, seed);
    return buffer;
  }
  void Fill(const UniqueBuffer& buffer, uint64_t seed) const {
    FillPattern(stream, buffer.region().address, kSize, seed);
  }
  void Verify(const UniqueBuffer& buffer, uint64_t seed) const {
    VerifyPattern(stream, buffer.region().address, kSize, seed);
  }
  Export Offer(const UniqueBuffer& buffer) const {
    return ExportBuffer(*storage, buffer.handle()).value();
  }
  int64_t CountNonZero(uint64_t address, uint64_t size) const {
    std::vector<uint8_t> bytes(size, 1);
    const Region host{reinterpret_cast<uint64_t>(bytes.data()), size};
    EXPECT_OK(Copier::Create(stream.device, stream.handle)
                  .value()
                  ->Copy(Buffer::Unowned(host),
                         Buffer::Unowned({address, size, storage->kind()})));
    return std::ssize(bytes) - std::count(bytes.begin(), bytes.end(), 0);
  }

  TestStream stream;
  std::shared_ptr<CudaDevice> device;
  std::unique_ptr<CudaStorage> storage;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SHARE_PARTY_H_
