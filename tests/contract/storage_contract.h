// The tests that every ComputeStorage must pass. A storage joins by saying how
// it is made and how its bytes are reached:
//
//   class MyBackend : public HostBackend { ... };
//   INSTANTIATE_TEST_SUITE_P(Mine, StorageContract, Values(MyBackend::Create));

#ifndef STOWAGE_TESTS_CONTRACT_STORAGE_CONTRACT_H_
#define STOWAGE_TESTS_CONTRACT_STORAGE_CONTRACT_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/memory_pool.h"
#include "stowage/tests/support/byte_units.h"     // IWYU pragma: export
#include "stowage/tests/support/status_macros.h"  // IWYU pragma: export

namespace stowage::test {

// One new pool. It outlives the storages that it makes.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<std::unique_ptr<ComputeStorage>> NewStorage() = 0;
  virtual MemoryPool& pool() = 0;

  // False where the pages are another allocator's, so that a limit can only
  // bound the bytes handed out.
  virtual bool limits_held_bytes() const { return true; }

  // These run in the order in which they are called. The last one waits.
  virtual void Fill(const StorageResource& resource, uint64_t seed) = 0;
  virtual void Copy(const StorageResource& to, const StorageResource& from) = 0;
  // Compares with the pattern of `seed`, from the resource's offset on.
  virtual uint64_t CountWrong(const StorageResource& resource,
                              uint64_t seed) = 0;
};

// For memory that the CPU can reach.
class HostBackend : public Backend {
 public:
  void Fill(const StorageResource& resource, uint64_t seed) override;
  void Copy(const StorageResource& to, const StorageResource& from) override;
  uint64_t CountWrong(const StorageResource& resource, uint64_t seed) override;
};

// A kUnavailable error skips the test.
using BackendFactory =
    absl::StatusOr<std::unique_ptr<Backend>> (*)(uint64_t alignment);

class StorageContract : public ::testing::TestWithParam<BackendFactory> {
 protected:
  void SetUp() override;

  Backend& backend() { return *backend_; }
  ComputeStorage& storage() { return *storage_; }
  MemoryPool& pool() { return backend_->pool(); }
  Statistics statistics() { return pool().statistics(); }

  // Each of these fails the test on an error.

  // A new buffer that holds a pattern of its own.
  StorageHandle NewFilled(uint64_t size);
  void Fill(const StorageHandle& handle);
  // How many of its bytes have changed since then.
  uint64_t WrongBytes(const StorageHandle& handle);
  // Dealloc and Flush.
  void Release(const StorageHandle& handle);

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<ComputeStorage> storage_;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_CONTRACT_STORAGE_CONTRACT_H_
