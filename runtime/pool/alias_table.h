#ifndef STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_
#define STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/alias_use.h"
#include "stowage/runtime/pool/free_map.h"
#include "stowage/runtime/pool/page_table.h"

namespace stowage {

// An alias shows pages that lie apart at home as one row of addresses, so that
// scattered free memory can hold a large buffer. Mapping is slow, so aliases
// are kept: whenever enough of one is free again, it serves with no driver
// call. Their number is bounded. Not thread-safe.
class AliasTable {
 public:
  // A buffer's place in an alias.
  struct Window {
    uint64_t address;
    // The home addresses behind it.
    std::vector<Range> pieces;
    std::shared_ptr<AliasUse> use;
  };

  AliasTable(PageSource& source, const PageTable& pages)
      : source_(source), pages_(pages) {}

  // Takes the oldest alias that serves. A job that repeats itself then meets
  // the same choices each time round, and stops needing new aliases.
  std::optional<Window> Find(const FreeMap& free, uint64_t size);

  // Maps a new alias for the pieces of a StitchPlan.
  absl::StatusOr<Window> Create(std::vector<Range> pieces);

  // Unmaps the aliases that nothing uses, and from the others the pages for
  // which `is_settled` holds.
  absl::Status Trim(absl::FunctionRef<bool(Range)> is_settled);

  // Unmaps everything, as far as the source allows.
  void ReleaseAll();

  // Repeats PageSource::Allow for every mapping.
  absl::Status AllowAll();

  uint64_t remaps() const { return remaps_; }

 private:
  struct Mapping {
    uint64_t home;
    Range range;
  };

  struct Alias {
    Range addresses;
    // The rows of pages behind the addresses. Empty once a page is missing.
    std::vector<Range> segments;
    std::vector<Mapping> mappings;
    std::shared_ptr<AliasUse> use;
    uint64_t last_used = 0;
  };

  static std::optional<Window> FindIn(const Alias& alias, const FreeMap& free,
                                      uint64_t size);
  absl::Status Unmap(Alias& alias, absl::FunctionRef<bool(Range)> which);
  // Unmaps the whole alias and marks it for EraseDropped.
  absl::Status Drop(Alias& alias);
  void EraseDropped();
  absl::Status MakeRoom();

  PageSource& source_;
  const PageTable& pages_;
  // Oldest first.
  std::vector<Alias> aliases_;
  uint64_t mappings_ = 0;
  uint64_t remaps_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_
