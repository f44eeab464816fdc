// Seeded random operations on a Heap, against a map of who has each unit.

#include "stowage/runtime/pool/heap.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stowage {
namespace {

using ::testing::UnorderedElementsAreArray;

class ShadowedHeap {
 public:
  // Units of 256 bytes stay in the linear bins; larger ones reach the others.
  explicit ShadowedHeap(uint64_t seed)
      : random_(seed), unit_(kMinAlignment << seed % 24) {}

  void Step() {
    switch (random_() % 8) {
      case 0:
      case 1:
        return Add();
      case 2:
      case 3:
        return Allocate();
      case 4:
        return Carve();
      case 5:
        return GiveUp(State::kAbsent);
      default:
        return GiveUp(State::kFree);
    }
  }

  void ExpectToAgree() {
    ASSERT_TRUE(heap_.IsConsistent());
    EXPECT_EQ(heap_.size(),
              unit_ * (kUnits - std::ranges::count(units_, State::kAbsent)));
    for (const auto& [id, range] : used_) EXPECT_EQ(heap_.range(id), range);

    const uint64_t min_size = RandomSize();
    std::vector<Range> large;
    std::vector<Range> joinable;
    for (const Range run : Runs(State::kFree)) {
      if (run.size() >= min_size) large.push_back(run);
      if (run.size() >= min_size || At(run.begin - 1) == State::kAbsent ||
          At(run.end) == State::kAbsent) {
        joinable.push_back(run);
      }
    }
    std::vector<Range> seen;
    const auto see = [&](BlockId, Range range) { seen.push_back(range); };
    heap_.ForEachFree(min_size, see);
    EXPECT_THAT(std::exchange(seen, {}), UnorderedElementsAreArray(large));
    heap_.ForEachJoinable(min_size, see);
    EXPECT_THAT(seen, UnorderedElementsAreArray(joinable));
  }

 private:
  enum class State : uint8_t { kAbsent, kFree, kUsed };

  // The first and the last are never added.
  static constexpr uint64_t kUnits = 512;

  State& At(uint64_t address) { return units_[address / unit_]; }
  uint64_t RandomSize() {
    return unit_ * (1 + random_() % (uint64_t{2} << random_() % 7));
  }

  // The longest stretches in one state.
  std::vector<Range> Runs(State state) {
    std::vector<Range> runs;
    for (uint64_t at = unit_; at < (kUnits - 1) * unit_; at += unit_) {
      if (At(at) != state) continue;
      if (runs.empty() || runs.back().end != at) runs.push_back({at, at});
      runs.back().end += unit_;
    }
    return runs;
  }

  // Often at one of the ends, where blocks merge.
  Range RandomPartOf(Range whole) {
    const uint64_t size = std::min(RandomSize(), whole.size());
    const uint64_t slack = (whole.size() - size) / unit_;
    const uint64_t skip =
        random_() % 2 == 0 ? random_() % 2 * slack : random_() % (slack + 1);
    return Range{whole.begin + skip * unit_, whole.end}.Front(size);
  }

  void Change(Range range, State from, State to) {
    for (uint64_t at = range.begin; at < range.end; at += unit_) {
      ASSERT_EQ(std::exchange(At(at), to), from) << "at " << at;
    }
  }

  void Take(BlockId id) {
    used_.emplace_back(id, heap_.range(id));
    Change(heap_.range(id), State::kFree, State::kUsed);
  }

  void Add() {
    const std::vector<Range> gaps = Runs(State::kAbsent);
    if (gaps.empty()) return;
    const Range range = RandomPartOf(gaps[random_() % gaps.size()]);
    EXPECT_TRUE(heap_.range(heap_.Add(range)).Contains(range));
    Change(range, State::kAbsent, State::kFree);
  }

  void Allocate() {
    const uint64_t size = RandomSize();
    const BlockId id = heap_.Allocate(size);
    if (id != kNoBlock) {
      EXPECT_EQ(heap_.range(id).size(), size);
      return Take(id);
    }
    for (const Range run : Runs(State::kFree)) {
      EXPECT_LE(BinOf(run.size()), BinOf(size)) << "a larger bin had a block";
    }
  }

  void Carve() {
    std::vector<BlockId> free;
    heap_.ForEachFree(0, [&](BlockId id, Range) { free.push_back(id); });
    if (free.empty()) return;
    const BlockId id = free[random_() % free.size()];
    const Range whole = heap_.range(id);
    const Range part = RandomPartOf(whole);
    Take(heap_.Carve(id, part));
    EXPECT_EQ(used_.back().second, part);
    if (part.end < whole.end) {
      EXPECT_EQ(heap_.range(id), (Range{part.end, whole.end}));
    }
  }

  void GiveUp(State to) {
    if (used_.empty()) return;
    std::swap(used_[random_() % used_.size()], used_.back());
    const auto [id, range] = used_.back();
    used_.pop_back();
    if (to == State::kFree) {
      heap_.Free(id);
    } else {
      EXPECT_EQ(heap_.Remove(id), range);
    }
    Change(range, State::kUsed, to);
  }

  std::mt19937_64 random_;
  const uint64_t unit_;
  Heap heap_;
  std::vector<State> units_ = std::vector<State>(kUnits);
  std::vector<std::pair<BlockId, Range>> used_;
};

TEST(HeapTest, AgreesWithItsShadowAfterEveryOperation) {
  for (uint64_t seed = 0; seed < 48; ++seed) {
    ShadowedHeap heap(seed);
    for (int step = 0; step < 500; ++step) {
      heap.Step();
      heap.ExpectToAgree();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
  }
}

}  // namespace
}  // namespace stowage
