// What the tests of the C interface share.

#ifndef STOWAGE_TESTS_C_API_C_API_FIXTURE_H_
#define STOWAGE_TESTS_C_API_C_API_FIXTURE_H_

#include <cstdint>
#include <memory>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/support/cuda_test.h"

#define EXPECT_SUCCEEDS(call) \
  EXPECT_EQ(call, STOWAGE_OK) << stowage_last_error().message

namespace stowage::test {

using OwnedBuffer = std::unique_ptr<stowage_buffer, void (*)(stowage_buffer*)>;
using OwnedStorage =
    std::unique_ptr<stowage_storage, void (*)(stowage_storage*)>;

inline OwnedBuffer NewBuffer(stowage_status (*get_pool)(int, stowage_pool**),
                             uint64_t size) {
  stowage_pool* pool = nullptr;
  EXPECT_SUCCEEDS(get_pool(0, &pool));
  stowage_buffer* buffer = nullptr;
  EXPECT_SUCCEEDS(stowage_buffer_create(pool, size, &buffer));
  return {buffer, stowage_buffer_destroy};
}

inline OwnedBuffer NewPlacedBuffer(uint64_t size,
                                   const stowage_placement& placement) {
  stowage_pool* pool = nullptr;
  EXPECT_SUCCEEDS(stowage_device_pool(0, &pool));
  stowage_buffer* buffer = nullptr;
  EXPECT_SUCCEEDS(
      stowage_buffer_create_placed(pool, size, &placement, &buffer));
  return {buffer, stowage_buffer_destroy};
}

inline OwnedStorage NewStorage(StreamRef stream) {
  stowage_storage* storage = nullptr;
  EXPECT_SUCCEEDS(stowage_cuda_storage_create(0, stream.handle, 256, &storage));
  return {storage, stowage_storage_destroy};
}

inline stowage_region RegionOf(const OwnedBuffer& buffer) {
  stowage_region region{};
  EXPECT_SUCCEEDS(stowage_buffer_region(buffer.get(), &region));
  return region;
}

inline CUdeviceptr AddressOf(void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

inline CUdeviceptr AddressOf(const OwnedBuffer& buffer) {
  return RegionOf(buffer).address;
}

inline CUdeviceptr AddressOf(const OwnedStorage& storage,
                             stowage_handle handle) {
  stowage_resource resource{};
  EXPECT_SUCCEEDS(stowage_get(storage.get(), handle, &resource));
  return resource.pointer;
}

inline void ExpectError(stowage_status kind, const char* text) {
  EXPECT_EQ(stowage_last_error().kind, kind);
  EXPECT_THAT(stowage_last_error().message, ::testing::HasSubstr(text));
  stowage_clear_error();
}

class CApi : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    stowage_clear_error();
    EXPECT_SUCCEEDS(stowage_device_pool(0, &pool_));
    stowage_empty_cache();
  }

  void TearDown() override {
    if (pool_ != nullptr) {
      EXPECT_SUCCEEDS(stowage_last_error().kind);
      stowage_pool_set_limit(pool_, STOWAGE_NO_LIMIT);
      stowage_pool_set_out_of_memory_handler(pool_, nullptr, nullptr);
      EXPECT_EQ(statistics().live_bytes, 0);
    }
    CudaTest::TearDown();
  }

  stowage_statistics statistics() {
    stowage_statistics now = {};
    EXPECT_SUCCEEDS(stowage_pool_statistics(pool_, &now));
    return now;
  }

  stowage_pool* pool_ = nullptr;
};

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_C_API_C_API_FIXTURE_H_
