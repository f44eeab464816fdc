// Fills and copies of handles.

#include <chrono>
#include <cstdint>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/c_api/c_api_fixture.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 4 * kMiB;
constexpr auto kLag = std::chrono::milliseconds(20);

stowage_handle Alloc(const OwnedStorage& storage) {
  stowage_handle handle{};
  EXPECT_SUCCEEDS(stowage_alloc(storage.get(), kSize, &handle));
  return handle;
}

uint8_t LastByte(const OwnedBuffer& buffer) {
  return reinterpret_cast<uint8_t*>(AddressOf(buffer))[kSize - 1];
}

using CTransfers = CApi;

TEST_F(CTransfers, ASpillAndItsReturnKeepOrderWithTheOwnersKernels) {
  const TestStream compute;
  const TestStream side;
  const OwnedStorage owner = NewStorage(compute);
  const OwnedStorage mover = NewStorage(side);
  OwnedBuffer host = NewBuffer(stowage_pinned_pool, kSize);
  const stowage_handle page = Alloc(owner);
  const stowage_handle restored = Alloc(owner);
  Gate gate(compute);
  FillPattern(compute, AddressOf(owner, page), kSize, 1);

  EXPECT_SUCCEEDS(stowage_read(mover.get(), host.get(), page));
  EXPECT_SUCCEEDS(stowage_dealloc(owner.get(), page.id));
  EXPECT_SUCCEEDS(stowage_write(mover.get(), restored, host.get()));
  host.reset();
  EXPECT_SUCCEEDS(stowage_flush(mover.get()));
  EXPECT_SUCCEEDS(stowage_flush(owner.get()));
  gate.Open();
  EXPECT_EQ(CountWrongBytes(compute, AddressOf(owner, restored), kSize, 1), 0);
}

TEST_F(CTransfers, EveryKindOfStorageFillsCopiesAndWaits) {
  const TestStream stream;
  stowage_storage* system = nullptr;
  EXPECT_SUCCEEDS(stowage_system_storage_create(256, &system));
  stowage_storage* pinned = nullptr;
  EXPECT_SUCCEEDS(
      stowage_pinned_storage_create(0, stream.handle, 256, &pinned));
  const OwnedStorage storages[] = {NewStorage(stream),
                                   {pinned, stowage_storage_destroy},
                                   {system, stowage_storage_destroy}};
  uint8_t value = 0;
  for (const OwnedStorage& storage : storages) {
    const stowage_handle first = Alloc(storage);
    const stowage_handle second = Alloc(storage);
    const OwnedBuffer device = NewBuffer(stowage_device_pool, kSize);
    const OwnedBuffer host = NewBuffer(stowage_pinned_pool, kSize);
    Lag(stream, kLag);
    EXPECT_SUCCEEDS(stowage_fill(storage.get(), first, ++value));
    EXPECT_SUCCEEDS(stowage_copy(storage.get(), second, first));
    EXPECT_SUCCEEDS(stowage_read(storage.get(), device.get(), second));
    EXPECT_SUCCEEDS(stowage_wait(storage.get()));
    EXPECT_SUCCEEDS(stowage_buffer_copy(host.get(), device.get()));
    EXPECT_EQ(LastByte(host), value);
  }
}

TEST_F(CTransfers, RefusalsNameTheirCauseAndSpareACapture) {
  const TestStream stream;
  const OwnedStorage storage = NewStorage(stream);
  const stowage_handle handle = Alloc(storage);
  const OwnedBuffer shorter = NewBuffer(stowage_pinned_pool, kSize - 1);
  EXPECT_EQ(stowage_write(storage.get(), handle, shorter.get()),
            STOWAGE_INVALID_ARGUMENT);
  stowage_read(storage.get(), nullptr, handle);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "`to` is null");

  TestGraph graph(stream);
  stowage_fill(storage.get(), handle, 1);
  ExpectError(STOWAGE_CAPTURING, "captur");
  stowage_wait(storage.get());
  ExpectError(STOWAGE_CAPTURING, "captur");
  EXPECT_EQ(graph.End(), CUDA_SUCCESS);
}

}  // namespace
}  // namespace stowage::test
