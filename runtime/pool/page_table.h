#ifndef STOWAGE_RUNTIME_POOL_PAGE_TABLE_H_
#define STOWAGE_RUNTIME_POOL_PAGE_TABLE_H_

#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "stowage/runtime/pool/page_source.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Every page of a pool, each at the home address that it keeps for life. Heaps,
// fences and ownership all speak of home addresses. Not thread-safe.
class PageTable {
 public:
  // `home` is reserved from `source`, and now belongs to the table.
  PageTable(PageSource& source, Range home);

  Range home() const { return home_; }
  uint64_t held() const { return held_; }
  uint64_t page_count() const { return pages_.size(); }
  // The stretches of home() without pages, as begin and end.
  const absl::btree_map<uint64_t, uint64_t>& gaps() const { return gaps_; }

  // Fills part of a gap with pages of about equal size, at most `page_size`.
  absl::Status Grow(Range range, uint64_t page_size);

  // The page boundaries within and around `range`, which has pages throughout.
  // The first may end before it begins.
  Range Inner(Range range) const;
  Range Outer(Range range) const;

  // Calls visit(range, page) for each page that starts within `range`.
  template <typename Visit>
  void ForEachPage(Range range, Visit visit) const {
    for (auto it = pages_.lower_bound(range.begin);
         it != pages_.end() && it->first < range.end; ++it) {
      visit(Range{it->first, it->first + it->second.size}, it->second);
    }
  }

  // Gives back the page at `range`, which has no other mapping and which no
  // work uses. If that fails, the page stays.
  absl::Status Release(Range range);

  // Gives back everything, as far as the source allows.
  void ReleaseAll();

 private:
  Range PageAt(uint64_t address) const;

  PageSource& source_;
  const Range home_;
  uint64_t held_ = 0;
  absl::btree_map<uint64_t, Page> pages_;
  absl::btree_map<uint64_t, uint64_t> gaps_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_PAGE_TABLE_H_
