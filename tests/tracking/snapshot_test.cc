#include "stowage/runtime/tracking/snapshot.h"

#include <map>
#include <random>
#include <vector>

#include "stowage/runtime/tracking/scope.h"
#include "stowage/tests/tracking/system_pool.h"

namespace stowage::test {
namespace {

using Snapshots = SystemPoolTest;

TEST_F(Snapshots, SegmentsTileTheHeldBytesAndHoldEveryBuffer) {
  std::mt19937_64 random(1);
  std::vector<StorageHandle> live;
  int joined = 0;
  for (int step = 0; step < 1500; ++step) {
    if (live.size() < 10 + random() % 30) {
      live.push_back(New(1 + random() % (step % 3 == 0 ? 9999 : 90 * kMiB)));
    } else {
      std::swap(live[random() % live.size()], live.back());
      Delete(live.back());
      live.pop_back();
    }
    if (step % 400 == 399) {
      ASSERT_OK(pool().Trim());
    }

    std::map<uint64_t, uint64_t> expected;
    for (const auto& handle : live) expected[AddressOf(handle)] = handle.size;
    const Snapshot snapshot = TakeSnapshot(pool());
    std::map<uint64_t, uint64_t> found;
    uint64_t held = 0;
    uint64_t end = 0;
    for (const Segment& segment : SegmentsOf(snapshot)) {
      ASSERT_GE(segment.address, end);
      end = segment.address;
      for (const Segment::Block& block : segment.blocks) {
        ASSERT_EQ(block.address, end);
        end += block.size;
        if (block.buffer == nullptr) continue;
        found[block.address] = block.buffer->size;
        joined += block.buffer->pieces.empty() ? 0 : 1;
      }
      ASSERT_EQ(end, segment.address + segment.size);
      held += segment.size;
    }
    ASSERT_EQ(found, expected);
    ASSERT_EQ(held, pool().statistics().held_bytes);
  }
  EXPECT_GT(joined, 0);
}

TEST_F(Snapshots, TheReportShowsWhatEachLabelLeftBehind) {
  New(100);
  {
    const MemoryScope scope(pool(), "leaky", nullptr);
    New(kMiB);
    New(kMiB);
    ASSERT_OK(storage_->Dealloc(New(kMiB).id));
  }
  EXPECT_THAT(LiveBufferReport(TakeSnapshot(pool())),
              ::testing::EndsWith("        live   buffers  label\n"
                                  "    2.00 MiB         2  leaky\n"
                                  "       100 B         1  (no label)\n"));
}

TEST(PyTorchJsonTest, PutsTheTraceAtItsDevicesPlace) {
  EXPECT_EQ(PyTorchJson({.device = 2}),
            "{\"segments\":[],\"device_traces\":[[],[],[]]}\n");
}

}  // namespace
}  // namespace stowage::test
