#ifndef STOWAGE_RUNTIME_POOL_ANNEX_PAGES_H_
#define STOWAGE_RUNTIME_POOL_ANNEX_PAGES_H_

#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "stowage/runtime/pool/page_source.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Pages that exist for as long as any of their bytes is claimed. Claims add up:
// a byte may be claimed twice, and given up in other pieces than it was claimed
// in. Not thread-safe.
class AnnexPages {
 public:
  AnnexPages(PageSource& source, bool exportable)
      : source_(source), exportable_(exportable) {}

  // Of the pages that have memory now, and of all.
  uint64_t held() const { return held_; }
  uint64_t size() const { return size_; }

  // The bytes of new pages that Claim would take.
  uint64_t Missing(Range range) const;
  // All or nothing.
  absl::Status Claim(Range range);
  // No work uses the range.
  void Unclaim(Range range);

  // In order of address.
  std::vector<Range> List() const;
  // The page that starts at `address`; of size 0 if there is none in memory.
  Page At(uint64_t address) const;

  // Gives the pages' memory back, and keeps their places and claims. No work
  // uses them.
  absl::Status VacateAll();
  // Gives one of List() memory again.
  absl::Status Refill(Range page);

  // Repeats PageSource::Allow for every mapping.
  absl::Status AllowAll();

 private:
  struct Entry {
    uint64_t size = 0;
    uint64_t claimed = 0;
    // Of size 0 while vacated.
    Page memory;
  };
  using Entries = absl::btree_map<uint64_t, Entry>;

  template <typename Map>
  static auto FirstOverlap(Map& entries, uint64_t address);
  std::vector<Range> PagesToAdd(Range range) const;
  absl::Status Fill(uint64_t address, Entry& entry);
  absl::Status Vacate(uint64_t address, Entry& entry);
  void DropUnclaimed(Range range);

  PageSource& source_;
  const bool exportable_;
  Entries entries_;
  uint64_t held_ = 0;
  uint64_t size_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ANNEX_PAGES_H_
