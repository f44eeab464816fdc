// Kinds, regions, buffers, registrations, arenas and foreign tensors.

#include "stowage/runtime/buffer/buffer.h"

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "stowage/runtime/buffer/buffer_arena.h"
#include "stowage/runtime/buffer/foreign_tensor.h"
#include "stowage/runtime/buffer/host_copy.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/kinds/host_bytes.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using enum ErrorKind;
using Log = std::vector<std::string>;

constexpr uint64_t kMax = std::numeric_limits<uint64_t>::max();

struct Witness : Registration {
  Witness(Log& log, std::string name) : log(log), name(std::move(name)) {}
  ~Witness() override { log.push_back(name); }

  Log& log;
  std::string name;
};

absl::Status Register(const Buffer& buffer, const std::string& name, Log& log) {
  return buffer.Register(name, [&](const Region&) {
    return std::make_unique<Witness>(log, name);
  });
}

TEST(RegionTest, SurvivesSerialisationAndRefusesOtherText) {
  for (const StorageKind kind :
       {StorageKind::System(), StorageKind::Pinned(1), StorageKind::Device(3),
        StorageKind::Disk(7)}) {
    const Region region{kMax - 4096, 4096, kind};
    ASSERT_OK_AND_ASSIGN(const Region back, Region::Parse(region.ToString()));
    EXPECT_EQ(back, region);
  }
  EXPECT_EQ(*Region::Parse(" Device@0X1F+2\r\n"),
            (Region{31, 2, StorageKind::Device(0)}));
  for (const char* text :
       {"", "gpu@0x1+1", "disk@0x1+1", "system:1@0x1+1", "device:-1@0x1+1",
        "device+0x1@1", "device@0x1+-1", "device@0xffffffffffffffff+2"}) {
    EXPECT_THAT(Region::Parse(text), FailsWith(kInvalidArgument)) << text;
  }
}

class BufferTest : public ::testing::Test {
 protected:
  Buffer New(uint64_t size) { return *storage_->AllocBuffer(size); }
  uint64_t live_bytes() { return storage_->pool().statistics().live_bytes; }

  std::unique_ptr<SystemStorage> storage_ = *SystemStorage::Create();
};

TEST_F(BufferTest, FreesItselfOnAnyThreadAndFlushesNothingElse) {
  ASSERT_OK_AND_ASSIGN(const StorageHandle pending, storage_->Alloc(300));
  ASSERT_OK(storage_->Dealloc(pending.id));
  ASSERT_OK_AND_ASSIGN(UniqueBuffer first, storage_->AllocBuffer(1000));
  const StorageHandle handle = first.handle();
  EXPECT_EQ(storage_->Get(handle)->pointer, first.region().address);
  std::jthread([second = std::move(first)]() mutable { second = {}; }).join();
  EXPECT_THAT(storage_->Get(handle), FailsWith(kFreed));
  EXPECT_EQ(live_bytes(), 0);
  EXPECT_EQ(storage_->pool().statistics().pending_bytes, 300);
}

TEST_F(BufferTest, ManyShortLivedBuffersHoldLittle) {
  for (int i = 0; i < 5000; ++i) New(kMiB);
  EXPECT_LE(storage_->pool().statistics().peak_held_bytes, 8 * kMiB);
}

TEST_F(BufferTest, AViewOutlivesItsBaseAndItsStorage) {
  ASSERT_OK_AND_ASSIGN(const Buffer view, New(1000).Slice(100, 50));
  EXPECT_EQ(live_bytes(), 1000);
  EXPECT_THAT(view.Slice(1, 50), FailsWith(kOutOfRange));
  EXPECT_THAT(view.Slice(2, kMax), FailsWith(kOverflow));
  EXPECT_EQ(view.As<UniqueBuffer>()->region().size, 1000);
  EXPECT_EQ(view.As<int>(), nullptr);
  storage_.reset();
  ASSERT_OK(FillOnHost(view, 7));
  EXPECT_THAT(*view.HostSpan<const uint8_t>(), Each(7));
}

TEST_F(BufferTest, ASpanChecksReachAlignmentAndSize) {
  const Buffer buffer = New(64);
  EXPECT_EQ(buffer.HostSpan<double>()->size(), 8);
  EXPECT_THAT(buffer.Slice(4, 8)->HostSpan<double>(),
              FailsWith(kInvalidArgument, "aligned to 8"));
  EXPECT_THAT(buffer.Slice(0, 12)->HostSpan<double>(),
              FailsWith(kInvalidArgument, "whole number"));
  EXPECT_THAT(Buffer::Unowned({256, 8, StorageKind::Device(0)}).HostSpan<int>(),
              FailsWith(kInvalidArgument, "reach"));
}

TEST_F(BufferTest, RegistrationsEndNewestFirstAndBeforeTheMemory) {
  Log log;
  Buffer view =
      *Buffer::Own({256, 64}, std::make_unique<Witness>(log, "memory"))
           .Slice(8, 8);
  for (const char* name : {"a", "b", "c"}) ASSERT_OK(Register(view, name, log));
  EXPECT_THAT(Register(view, "a", log), FailsWith(kInvalidArgument, "already"));
  EXPECT_THAT(view.Register("d",
                            [](const Region& whole) {
                              return MakeError(kSystem, whole.ToString());
                            }),
              FailsWith(kSystem, "system@0x100+64"));
  EXPECT_EQ(view.FindRegistration("d"), nullptr);
  EXPECT_EQ(static_cast<Witness*>(view.FindRegistration("c"))->name, "c");
  EXPECT_TRUE(view.Deregister("b"));
  EXPECT_FALSE(view.Deregister("b"));
  view = {};
  EXPECT_THAT(log, ElementsAre("b", "c", "a", "memory"));
}

TEST_F(BufferTest, AnArenaFillsExactlyMergesAndSharesRegistrations) {
  Log log;
  Buffer piece;
  {
    const Buffer whole = New(kMiB + 256);
    ASSERT_OK(Register(whole, "card", log));
    ASSERT_OK_AND_ASSIGN(const BufferArena arena,
                         BufferArena::Create(*whole.Slice(1, kMiB + 255)));
    ASSERT_EQ(arena.capacity(), kMiB);
    std::vector<Buffer> pieces(256);
    for (size_t i = 0; i < pieces.size(); ++i) {
      ASSERT_OK_AND_ASSIGN(pieces[i], arena.Alloc(4000));
      ASSERT_OK(FillOnHost(pieces[i], i));
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      ASSERT_THAT(*pieces[i].HostSpan<uint8_t>(), Each(i));
    }
    EXPECT_EQ(arena.free_bytes(), 0);
    EXPECT_THAT(arena.Alloc(1), FailsWith(kOutOfMemory));
    EXPECT_THAT(arena.Alloc(kMax), FailsWith(kNeverFits));
    pieces.clear();
    ASSERT_OK_AND_ASSIGN(piece, arena.Alloc(kMiB));
  }
  EXPECT_NE(piece.FindRegistration("card"), nullptr);
  piece = {};
  EXPECT_THAT(log, ElementsAre("card"));
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(BufferTest, ABadCopyWritesNothingAndInterleavedRowsAreFine) {
  const HostBytes bytes = RandomBytes(100, 1);
  const Buffer all = ViewOf(bytes);
  const Buffer rest = *all.Slice(5, 95);
  EXPECT_THAT(CopyOnHost(rest, all), FailsWith(kInvalidArgument, "100 bytes"));
  EXPECT_THAT(CopyOnHost(rest, all, Rows{6, 3, 10, 10}),
              FailsWith(kInvalidArgument, "overlap"));
  EXPECT_THAT(CopyOnHost(rest, all, Rows{5, 3, 4, 10}),
              FailsWith(kInvalidArgument, "pitch"));
  EXPECT_THAT(CopyOnHost(rest, all, Rows{5, 11, 10, 10}),
              FailsWith(kOutOfRange));
  EXPECT_THAT(CopyOnHost(rest, all, Rows{5, 3, kMax, 10}),
              FailsWith(kOverflow));
  EXPECT_EQ(bytes, RandomBytes(100, 1));
  ASSERT_OK(CopyOnHost(rest, all, Rows{5, 10, 10, 10}));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(bytes[i], bytes[i / 10 * 10 + i % 5]);
}

struct Producer {
  Producer(std::vector<int64_t> extents, std::vector<int64_t> steps)
      : shape(std::move(extents)), strides(std::move(steps)) {
    managed.dl_tensor = {.data = values.data(),
                         .device = {kDLCPU, 0},
                         .ndim = static_cast<int32_t>(shape.size()),
                         .dtype = {kDLFloat, 32, 1},
                         .shape = shape.data(),
                         .strides = strides.empty() ? nullptr : strides.data(),
                         .byte_offset = 200};
  }

  std::vector<float> values = std::vector<float>(100);
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  Log log;
  DLManagedTensorVersioned managed{
      .version = {1, 1},
      .manager_ctx = &log,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            static_cast<Log*>(self->manager_ctx)->emplace_back("deleted");
          },
      .dl_tensor = {.device = {kDLCPU, 0}}};
};

TEST(ForeignTensorTest, CoversEveryElementAndIsDeletedAfterItsRegistration) {
  Producer producer({3, 4}, {-10, 2});
  producer.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  Buffer buffer;
  {
    ASSERT_OK_AND_ASSIGN(const auto tensor,
                         ForeignTensor::Adopt(&producer.managed));
    EXPECT_FALSE(tensor.contiguous());
    EXPECT_EQ(Region{tensor.pointer()}.as<float>(), &producer.values[50]);
    buffer = tensor.buffer();
  }
  EXPECT_EQ(buffer.region().as<float>(), &producer.values[30]);
  EXPECT_EQ(buffer.HostSpan<const float>()->size(), 27);
  EXPECT_THAT(FillOnHost(buffer, 0), FailsWith(kInvalidArgument, "read-only"));
  ASSERT_OK(Register(buffer, "card", producer.log));
  buffer = {};
  EXPECT_THAT(producer.log, ElementsAre("card", "deleted"));
}

TEST(ForeignTensorTest, TakesPackedEmptyAndScalarTensors) {
  using Shape = std::vector<int64_t>;
  for (const auto& [shape, bytes] :
       {std::pair(Shape{2, 1, 5}, 40), std::pair(Shape{4, 0}, 0),
        std::pair(Shape{}, 4)}) {
    Producer producer(shape, {});
    ASSERT_OK_AND_ASSIGN(const auto tensor,
                         ForeignTensor::Adopt(&producer.managed));
    EXPECT_TRUE(tensor.contiguous());
    EXPECT_EQ(tensor.buffer().size(), bytes);
    EXPECT_EQ(tensor.strides().size(), shape.size());
  }
}

TEST(ForeignTensorTest, ARefusedTensorStaysTheCallers) {
  Producer huge({int64_t{1} << 40, int64_t{1} << 40}, {});
  Producer negative({-1}, {});
  Producer elsewhere({1}, {});
  elsewhere.managed.dl_tensor.device.device_type = kDLMetal;
  Producer newer({1}, {});
  newer.managed.version.major = 2;
  for (Producer* producer : {&huge, &negative, &elsewhere, &newer}) {
    EXPECT_THAT(ForeignTensor::Adopt(&producer->managed),
                FailsWith(kInvalidArgument));
    EXPECT_TRUE(producer->log.empty());
  }
}

}  // namespace
}  // namespace stowage::test
