#include "stowage/runtime/tracking/scope.h"

#include <barrier>
#include <optional>
#include <thread>
#include <vector>

#include "stowage/runtime/pool/pool.h"
#include "stowage/runtime/tracking/snapshot.h"
#include "stowage/tests/support/forked_child.h"
#include "stowage/tests/tracking/system_pool.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

using Scope = SystemPoolTest;

// Change, current, peak, own and own peak.
std::vector<int64_t> Figures(const MemoryScope& scope) {
  const ScopeMetrics now = scope.metrics();
  return {now.change_bytes, static_cast<int64_t>(now.current_bytes),
          static_cast<int64_t>(now.peak_bytes),
          static_cast<int64_t>(now.own_bytes),
          static_cast<int64_t>(now.own_peak_bytes)};
}

TEST_F(Scope, NestedScopesHaveTheirOwnChangeAndPeak) {
  Delete(New(9000));
  New(1000);
  const MemoryScope outer(pool(), "step", nullptr);
  Delete(New(500));
  {
    const MemoryScope inner(pool(), "forward", nullptr);
    EXPECT_EQ(CurrentLabel(pool()), "step/forward");
    const StorageHandle kept = New(20);
    Delete(New(100));
    Delete(New(0));
    EXPECT_EQ(LabelOf(pool(), AddressOf(kept)), "step/forward");
    EXPECT_THAT(Figures(inner), ElementsAre(20, 1020, 1120, 20, 120));
  }
  EXPECT_EQ(CurrentLabel(pool()), "step");
  EXPECT_THAT(Figures(outer), ElementsAre(20, 1020, 1500, 20, 500));
}

TEST_F(Scope, AFreeCountsAgainstTheScopeThatMadeTheBuffer) {
  const StorageHandle older = New(7);
  const MemoryScope outer(pool(), "step", nullptr);
  std::optional<MemoryScope> inner(std::in_place, pool(), "make", nullptr);
  const StorageHandle made = New(300);
  const uint64_t address = AddressOf(made);
  inner.emplace(pool(), "drop", nullptr);
  EXPECT_EQ(LabelOf(pool(), address), "step/make");
  Delete(made);
  Delete(older);
  EXPECT_EQ(LabelOf(pool(), address), "");
  EXPECT_THAT(Figures(*inner), ElementsAre(-307, 0, 307, 0, 0));
  EXPECT_THAT(Figures(outer), ElementsAre(-7, 0, 307, 0, 300));
}

TEST_F(Scope, ResettingOnePeakLeavesTheOthers) {
  const MemoryScope outer(pool(), "outer", nullptr);
  MemoryScope inner(pool(), "inner", nullptr);
  New(10);
  Delete(New(90));
  inner.ResetPeak();
  EXPECT_EQ(pool().statistics().peak_live_bytes, 100);
  pool().ResetPeaks();
  EXPECT_THAT(Figures(inner), ElementsAre(10, 10, 10, 10, 10));
  EXPECT_THAT(Figures(outer), ElementsAre(10, 10, 100, 10, 100));
}

TEST_F(Scope, TrackingEndsWithTheLastLabelAndResumesRight) {
  Tracker& tracker = Pool::Of(pool()).tracker();
  EXPECT_FALSE(tracker.on());
  std::optional<MemoryScope> scope(std::in_place, pool(), "a", nullptr);
  const StorageHandle labelled = New(50);
  scope.reset();
  EXPECT_TRUE(tracker.on());
  Delete(labelled);
  EXPECT_FALSE(tracker.on());
  New(4000);
  scope.emplace(pool(), "b", nullptr);
  const auto late = storage_->CreateSibling().value();
  ASSERT_OK(late->Alloc(1));
  EXPECT_THAT(Figures(*scope), ElementsAre(1, 4001, 4001, 1, 1));
}

TEST_F(Scope, EndsOutOfOrderOnAnotherThreadAndAfterItsStorage) {
  auto first = std::make_unique<MemoryScope>(pool(), "first", nullptr);
  const MemoryScope second(pool(), "second", nullptr);
  std::thread([&] { first.reset(); }).join();
  const MemoryScope third(pool(), "third", nullptr);
  EXPECT_EQ(CurrentLabel(pool()), "second/third");
  New(5);
  storage_.reset();
  EXPECT_THAT(Figures(third), ElementsAre(0, 0, 5, 0, 5));
}

TEST_F(Scope, LeavesOtherPoolsAlone) {
  const auto other = SystemStorage::Create().value();
  const MemoryScope here(pool(), "here", nullptr);
  const MemoryScope there(other->pool(), "there", nullptr);
  ASSERT_OK(other->Alloc(64));
  EXPECT_EQ(CurrentLabel(pool()), "here");
  EXPECT_EQ(CurrentLabel(other->pool()), "there");
  EXPECT_THAT(Figures(here), ElementsAre(0, 0, 0, 0, 0));
}

TEST_F(Scope, ThreadsKeepTheirOwnLabelsAndShareThePoolsFigures) {
  constexpr int kThreads = 4;
  std::barrier all(kThreads);
  std::vector<std::jthread> threads;
  for (int64_t size = 1; size <= kThreads; ++size) {
    threads.emplace_back([&, size] {
      const auto storage = storage_->CreateSibling().value();
      // Tracking goes on and off under the other threads' feet.
      for (int round = 0; round < 300; ++round) {
        const MemoryScope scope(pool(), std::to_string(size), nullptr);
        const StorageHandle handle = storage->Alloc(size).value();
        EXPECT_EQ(LabelOf(pool(), storage->Get(handle)->pointer),
                  std::to_string(size));
        EXPECT_OK(storage->Dealloc(handle.id));
        EXPECT_OK(storage->Flush());
        EXPECT_EQ(scope.metrics().own_peak_bytes, size);
      }
      all.arrive_and_wait();
      const MemoryScope scope(pool(), "last", nullptr);
      all.arrive_and_wait();
      EXPECT_OK(storage->Alloc(size));
      all.arrive_and_wait();
      EXPECT_THAT(Figures(scope), ElementsAre(10, 10, 10, size, size));
      all.arrive_and_wait();
    });
  }
}

TEST_F(Scope, ASinkMayUseThePool) {
  std::vector<ScopeMetrics> seen;
  const auto before = std::chrono::system_clock::now();
  {
    const MemoryScope scope(pool(), "step", [&](const ScopeMetrics& now) {
      Delete(New(1));
      EXPECT_EQ(TakeSnapshot(pool()).statistics.live_bytes, now.current_bytes);
      seen.push_back(now);
    });
    scope.Report();
    New(kMiB);
  }
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[0].current_bytes, 0);
  EXPECT_EQ(seen[1].current_bytes, kMiB);
  EXPECT_EQ(seen[1].held_bytes, pool().statistics().held_bytes);
  EXPECT_GE(seen[0].time, before);
}

TEST_F(Scope, LogsOneLineWhateverItsName) {
  const StorageHandle older = New(2 * kMiB);
  const std::string held = FormatBytes(pool().statistics().held_bytes);
  ::testing::internal::CaptureStderr();
  {
    const MemoryScope scope(pool(), "a\n\"é\"\x1b[2J\xff%s");
    Delete(older);
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "stowage: system \"a \\\"é\\\" [2J\uFFFD%s\": change -2.00 MiB, "
            "current 0 B, peak 2.00 MiB, held " +
                held + "; own 0 B, peak 0 B\n");
}

TEST_F(Scope, PrometheusHasTheLatestOfEachLabelAsText) {
  PrometheusMetrics metrics;
  for (const uint64_t size : {10, 32}) {
    const MemoryScope scope(pool(), "a\\\"} 1\nb", metrics.sink());
    New(size);
  }
  EXPECT_THAT(metrics.Text(),
              HasSubstr("# TYPE stowage_scope_current_bytes gauge\n"
                        R"(stowage_scope_current_bytes{pool="system",)"
                        R"(scope="a\\\"} 1 b"} 42)"
                        "\n# HELP"));
}

TEST_F(Scope, OutOfMemoryListsLabelsOnlyIfThereAreAny) {
  ASSERT_OK(pool().SetLimit(32 * kMiB));
  New(2 * kMiB);
  const auto error = [&] {
    return std::string(storage_->Alloc(31 * kMiB).status().message());
  };
  EXPECT_THAT(error(), Not(HasSubstr("label")));
  for (const auto& [name, size] : {std::pair("cache", 4), {"weights", 16}}) {
    const MemoryScope scope(pool(), name, nullptr);
    New(size * kMiB);
  }
  EXPECT_THAT(error(), EndsWith("live by label: \"weights\" 16.00 MiB, "
                                "\"cache\" 4.00 MiB, the rest 2.00 MiB"));
}

TEST_F(Scope, DoesNothingInAForkedChild) {
  std::optional<MemoryScope> scope(std::in_place, pool(), "parent", nullptr);
  New(8);
  ExpectPassesInForkedChild([&] {
    scope.emplace(pool(), "child", nullptr);
    EXPECT_THAT(Figures(*scope), ElementsAre(0, 0, 0, 0, 0));
    EXPECT_TRUE(TakeSnapshot(pool()).buffers.empty());
  });
}

}  // namespace
}  // namespace stowage::test
