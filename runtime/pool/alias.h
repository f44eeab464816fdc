#ifndef STOWAGE_RUNTIME_POOL_ALIAS_H_
#define STOWAGE_RUNTIME_POOL_ALIAS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "stowage/runtime/pool/alias_use.h"
#include "stowage/runtime/pool/free_map.h"
#include "stowage/runtime/pool/page_source.h"

namespace stowage {

// A buffer's place in an alias.
struct Window {
  uint64_t address;
  // The home addresses behind it.
  std::vector<Range> pieces;
  std::shared_ptr<AliasUse> use;
};

// Pages that are to lie in a row.
struct Row {
  struct Entry {
    uint64_t home;
    Page page;
  };

  // The stretches of home addresses, and the pages that fill them.
  std::vector<Range> segments;
  std::vector<Entry> entries;
  uint64_t size = 0;
};

// Shows pages that lie apart at home as one row of addresses. Not thread-safe.
class Alias {
 public:
  // `reserved` comes from `source`.
  Alias(PageSource& source, Range reserved);

  Range reserved() const { return reserved_; }
  const std::shared_ptr<AliasUse>& use() const { return use_; }
  uint64_t mapping_count() const { return mappings_.size(); }

  // A window of `size` bytes that is wholly free, and crosses a seam.
  std::optional<Window> FindWindow(const FreeMap& free, uint64_t size) const;

  // Where `row` must start for its longest segment to be where this alias
  // already shows the same pages. Empty if they share none, or it does not fit.
  std::optional<uint64_t> StartThatSuits(const Row& row) const;
  // How many pages of `row`, from `start`, are mapped so already.
  uint64_t CountInPlace(const Row& row, uint64_t start) const;

  // Shows `row` from `start` and nothing else. The alias is idle. After a
  // failure it offers no window.
  absl::Status Show(const Row& row, uint64_t start);

  // Unmaps the pages whose home range `which` accepts. No work uses them.
  absl::Status Unmap(absl::FunctionRef<bool(Range)> which);
  // Unmaps everything and frees the addresses.
  absl::Status Release();
  // Repeats PageSource::Allow for every mapping.
  absl::Status Allow() const;

 private:
  struct Mapping {
    Range range;
    uint64_t home;

    friend bool operator==(const Mapping&, const Mapping&) = default;
  };

  static std::vector<Mapping> LayOut(const Row& row, uint64_t start);
  static bool Has(const std::vector<Mapping>& sorted, const Mapping& mapping);
  absl::Status UnmapIf(absl::FunctionRef<bool(const Mapping&)> which);

  PageSource& source_;
  const Range reserved_;
  const std::shared_ptr<AliasUse> use_;
  // In address order.
  std::vector<Mapping> mappings_;
  // The row on show. There are no segments once one of its pages is missing.
  uint64_t start_ = 0;
  uint64_t size_ = 0;
  std::vector<Range> segments_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_ALIAS_H_
