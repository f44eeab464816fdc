// Sharing through the C interface, with both ends in this process.

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <memory>

#include "stowage/integrations/c/stowage.h"
#include "stowage/tests/c_api/c_api_fixture.h"

namespace stowage::test {
namespace {

constexpr uint64_t kSize = 3 * kMiB + 1;
constexpr int kForever = -1;
constexpr stowage_placement kShareable{.shareable = 1};

class CSharing : public CApi {
 protected:
  CSharing() { EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends_), 0); }
  ~CSharing() override {
    for (const int end : ends_) close(end);
  }

  std::shared_ptr<stowage_ticket> Receive() {
    stowage_ticket* ticket = nullptr;
    EXPECT_SUCCEEDS(stowage_ticket_receive(ends_[1], kForever, &ticket));
    return {ticket, stowage_ticket_destroy};
  }

  int ends_[2] = {-1, -1};
};

TEST_F(CSharing, HandlesAreOrderedInBothDirections) {
  const TestStream here;
  const TestStream there;
  const OwnedStorage exporter = NewStorage(here);
  const OwnedStorage importer = NewStorage(there);
  stowage_handle original{};
  EXPECT_SUCCEEDS(
      stowage_alloc_placed(exporter.get(), kSize, &kShareable, &original));
  Gate gate(here);
  FillPattern(here, AddressOf(exporter, original), kSize, 1);
  stowage_link* out = nullptr;
  EXPECT_SUCCEEDS(
      stowage_export(exporter.get(), original, ends_[0], kForever, &out));

  const auto ticket = Receive();
  stowage_handle copy{};
  stowage_buffer* owner = nullptr;
  stowage_link* back = nullptr;
  stowage_import(importer.get(), ticket.get(), 0, &copy, &owner, &back);
  EXPECT_EQ(stowage_last_error().errno_code, ETIMEDOUT);
  gate.Open();
  EXPECT_SUCCEEDS(stowage_import(importer.get(), ticket.get(), kForever, &copy,
                                 &owner, &back));
  ASSERT_EQ(copy.size, kSize);
  VerifyPattern(there, AddressOf(importer, copy), kSize, 1);
  Lag(there, std::chrono::milliseconds(20));
  FillPattern(there, AddressOf(importer, copy), kSize, 2);
  EXPECT_SUCCEEDS(stowage_link_signal(back, there.handle));
  stowage_buffer_destroy(owner);
  stowage_link_destroy(back);

  EXPECT_SUCCEEDS(stowage_link_wait(out, kForever));
  EXPECT_EQ(CountWrongBytes(here, AddressOf(exporter, original), kSize, 2), 0);
  stowage_link_destroy(out);
  stowage_clear_error();
}

TEST_F(CSharing, APointerOutlivesItsExportersFree) {
  const TestStream stream;
  void* original = stowage_malloc_placed(kSize, 0, stream.handle, &kShareable);
  FillPattern(stream, AddressOf(original), kSize, 1);
  EXPECT_SUCCEEDS(stowage_device_wait(0));
  EXPECT_SUCCEEDS(stowage_export_pointer(original, kSize, 0, stream.handle,
                                         ends_[0], kForever, nullptr));
  stowage_free(original, 0, 0, stream.handle);
  stowage_empty_cache();

  const auto ticket = Receive();
  int device = -1;
  EXPECT_SUCCEEDS(stowage_ticket_device(ticket.get(), &device));
  EXPECT_EQ(device, 0);
  stowage_buffer* made = nullptr;
  EXPECT_SUCCEEDS(
      stowage_buffer_import(ticket.get(), kForever, &made, nullptr));
  OwnedBuffer copy(made, stowage_buffer_destroy);
  ASSERT_EQ(RegionOf(copy).size, kSize);
  EXPECT_EQ(CountWrongBytes(stream, AddressOf(copy), kSize, 1), 0);
  const int64_t handles = CurrentUsage().memory_handles;
  copy.reset();
  EXPECT_EQ(CurrentUsage().memory_handles, handles - 1);
}

TEST_F(CSharing, OnlyAllOfAShareableBufferIsExported) {
  const OwnedBuffer ordinary = NewBuffer(stowage_device_pool, kSize);
  stowage_buffer_export(ordinary.get(), ends_[0], kForever, nullptr);
  ExpectError(STOWAGE_INVALID_ARGUMENT, "shareable");
  const OwnedBuffer buffer = NewPlacedBuffer(kSize, kShareable);
  stowage_buffer* part = nullptr;
  EXPECT_SUCCEEDS(stowage_buffer_slice(buffer.get(), 0, 1, &part));
  EXPECT_EQ(stowage_buffer_export(part, ends_[0], kForever, nullptr),
            STOWAGE_INVALID_ARGUMENT);
  stowage_buffer_destroy(part);

  stowage_ticket* ticket = nullptr;
  EXPECT_EQ(stowage_ticket_receive(ends_[1], 0, &ticket), STOWAGE_SYSTEM_ERROR);
  EXPECT_EQ(stowage_last_error().errno_code, ETIMEDOUT);
  stowage_clear_error();
}

}  // namespace
}  // namespace stowage::test
