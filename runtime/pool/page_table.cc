#include "stowage/runtime/pool/page_table.h"

#include <iterator>

#include "absl/cleanup/cleanup.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {

PageTable::PageTable(PageSource& source, Range home)
    : source_(source), home_(home), gaps_{{home.begin, home.end}} {}

absl::Status PageTable::Grow(Range range, uint64_t page_size) {
  std::vector<Page> pages;
  absl::Cleanup undo = [&] {
    for (const Page page : pages) {
      Insist([&] { return source_.Release(page); }).IgnoreError();
    }
  };
  for (Range rest = range; !rest.empty(); rest.begin += pages.back().size) {
    const uint64_t count = (rest.size() + page_size - 1) / page_size;
    STOWAGE_ASSIGN_OR_RETURN(
        const Page page,
        source_.Create(rest.begin - home_.begin,
                       RoundUp(rest.size() / count, kGranule)));
    pages.push_back(page);
  }
  STOWAGE_RETURN_IF_ERROR(MapRow(source_, range.begin, pages));
  std::move(undo).Cancel();

  uint64_t address = range.begin;
  for (const Page page : pages) {
    pages_.emplace(address, page);
    address += page.size;
  }
  held_ += range.size();
  const auto found = std::prev(gaps_.upper_bound(range.begin));
  const Range gap{found->first, found->second};
  gaps_.erase(found);
  if (gap.begin < range.begin) gaps_.emplace(gap.begin, range.begin);
  if (range.end < gap.end) gaps_.emplace(range.end, gap.end);
  return absl::OkStatus();
}

Range PageTable::PageAt(uint64_t address) const {
  const auto it = std::prev(pages_.upper_bound(address));
  return {it->first, it->first + it->second.size};
}

Range PageTable::Inner(Range range) const {
  const Range first = PageAt(range.begin);
  const Range last = PageAt(range.end - 1);
  return {first.begin == range.begin ? first.begin : first.end,
          last.end == range.end ? last.end : last.begin};
}

Range PageTable::Outer(Range range) const {
  return {PageAt(range.begin).begin, PageAt(range.end - 1).end};
}

absl::Status PageTable::Release(Range range) {
  STOWAGE_RETURN_IF_ERROR(
      UnmapAndRelease(source_, range.begin, pages_.at(range.begin)));
  pages_.erase(range.begin);
  held_ -= range.size();

  if (const auto above = gaps_.extract(range.end)) range.end = above.mapped();
  const auto next = gaps_.upper_bound(range.begin);
  if (next != gaps_.begin() && std::prev(next)->second == range.begin) {
    range.begin = std::prev(next)->first;
  }
  gaps_[range.begin] = range.end;
  return absl::OkStatus();
}

void PageTable::ReleaseAll() {
  std::vector<Range> ranges;
  ForEachPage(home_, [&](Range range, Page) { ranges.push_back(range); });
  for (const Range range : ranges) {
    Insist([&] { return Release(range); }).IgnoreError();
  }
  Insist([&] { return source_.FreeAddresses(home_); }).IgnoreError();
}

}  // namespace stowage
