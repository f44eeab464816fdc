#ifndef STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_
#define STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/alias.h"
#include "stowage/runtime/pool/free_map.h"
#include "stowage/runtime/pool/page_table.h"

namespace stowage {

// A pool's aliases, through which scattered free memory holds large buffers.
// Mapping is slow, so they are kept: whenever enough of one is free again, it
// serves with no driver call. Their number is bounded. Not thread-safe.
class AliasTable {
 public:
  AliasTable(PageSource& source, const PageTable& pages)
      : source_(source), pages_(pages) {}

  // Takes the oldest alias that serves. A job that repeats itself then meets
  // the same choices each time round, and stops needing new aliases.
  std::optional<Window> Find(const FreeMap& free, uint64_t size);

  // Maps the pieces of a StitchPlan in a row.
  absl::StatusOr<Window> Stitch(std::vector<Range> pieces);

  // Unmaps the aliases that nothing uses, and from the others the pages for
  // which `is_settled` holds.
  absl::Status Trim(absl::FunctionRef<bool(Range)> is_settled);

  // Unmaps everything, as far as the source allows.
  void ReleaseAll();

  // Repeats PageSource::Allow for every mapping.
  absl::Status AllowAll();

  uint64_t remaps() const { return remaps_; }

 private:
  struct Entry {
    Alias alias;
    uint64_t last_used = 0;
    // The pages mapped and unmapped to patch it so far.
    uint64_t patch_cost = 0;
  };

  // Where a row is to go.
  struct Target {
    Entry* entry = nullptr;
    uint64_t start = 0;
    uint64_t pages_in_place = 0;
  };

  Target ChoosePatch(const Row& row);
  absl::StatusOr<Target> AddAlias(const Row& row);
  absl::Status MakeRoom();

  PageSource& source_;
  const PageTable& pages_;
  // Oldest first.
  std::list<Entry> entries_;
  uint64_t remaps_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ALIAS_TABLE_H_
