#include "stowage/runtime/pool/alias_table.h"

#include <algorithm>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

// Past either bound, the aliases that have rested longest are unmapped.
constexpr uint64_t kMaxAliases = 256;
constexpr uint64_t kMaxMappingsPerPage = 16;

}  // namespace

std::optional<AliasTable::Window> AliasTable::FindIn(const Alias& alias,
                                                     const FreeMap& free,
                                                     uint64_t size) {
  // The free stretch of the alias that ends where `segment` starts.
  Window window{};
  uint64_t found = 0;
  uint64_t segment_address = alias.addresses.begin;
  for (const Range segment : alias.segments) {
    segment_address += segment.size();
    const Range run = found > 0 ? free.RunAt(segment.begin) : Range{};
    if (!run.empty()) {
      const Range piece =
          Range{segment.begin, std::min(run.end, segment.end)}.Front(size -
                                                                     found);
      window.pieces.push_back(piece);
      found += piece.size();
      // The alias may begin and end in the same page.
      if (found == size && !piece.Overlaps(window.pieces.front())) {
        window.use = alias.use;
        return window;
      }
      if (found < size && piece == segment) continue;
    }
    const Range tail = free.RunAt(segment.end - 1);
    found =
        tail.empty() ? 0 : segment.end - std::max(tail.begin, segment.begin);
    if (found >= size) return std::nullopt;
    if (found == 0) continue;
    window.pieces.assign({{segment.end - found, segment.end}});
    window.address = segment_address - found;
  }
  return std::nullopt;
}

std::optional<AliasTable::Window> AliasTable::Find(const FreeMap& free,
                                                   uint64_t size) {
  for (Alias& alias : aliases_) {
    if (alias.addresses.size() < size) continue;
    if (std::optional<Window> window = FindIn(alias, free, size)) {
      alias.last_used = ++uses_;
      return window;
    }
  }
  return std::nullopt;
}

absl::StatusOr<AliasTable::Window> AliasTable::Create(
    std::vector<Range> pieces) {
  STOWAGE_RETURN_IF_ERROR(MakeRoom());
  Alias alias{.use = std::make_shared<AliasUse>(), .last_used = ++uses_};
  std::vector<Page> row;
  uint64_t size = 0;
  for (const Range piece : pieces) {
    alias.segments.push_back(pages_.Outer(piece));
    pages_.ForEachPage(alias.segments.back(), [&](Range home, Page page) {
      row.push_back(page);
      alias.mappings.push_back({home.begin, {size, size + page.size}});
      size += page.size;
    });
  }
  STOWAGE_ASSIGN_OR_RETURN(alias.addresses, source_.ReserveAddresses(size));
  const uint64_t base = alias.addresses.begin;
  if (absl::Status status = MapRow(source_, base, row); !status.ok()) {
    Insist([&] {
      return source_.FreeAddresses(alias.addresses);
    }).IgnoreError();
    return status;
  }
  for (Mapping& mapping : alias.mappings) {
    mapping.range = {base + mapping.range.begin, base + mapping.range.end};
  }
  mappings_ += row.size();
  remaps_ += row.size();
  const uint64_t address =
      base + pieces.front().begin - alias.segments.front().begin;
  aliases_.push_back(std::move(alias));
  return Window{address, std::move(pieces), aliases_.back().use};
}

absl::Status AliasTable::Unmap(Alias& alias,
                               absl::FunctionRef<bool(Range)> which) {
  absl::Status status;
  const size_t unmapped = std::erase_if(alias.mappings, [&](Mapping mapping) {
    if (!which({mapping.home, mapping.home + mapping.range.size()})) {
      return false;
    }
    const absl::Status result = source_.Unmap(mapping.range);
    status.Update(result);
    return result.ok();
  });
  mappings_ -= unmapped;
  if (unmapped > 0) alias.segments.clear();
  return status;
}

absl::Status AliasTable::Drop(Alias& alias) {
  STOWAGE_RETURN_IF_ERROR(Unmap(alias, [](Range) { return true; }));
  STOWAGE_RETURN_IF_ERROR(source_.FreeAddresses(alias.addresses));
  alias.use = nullptr;
  return absl::OkStatus();
}

void AliasTable::EraseDropped() {
  std::erase_if(aliases_, [](const Alias& alias) { return !alias.use; });
}

absl::Status AliasTable::MakeRoom() {
  uint64_t count = aliases_.size();
  const auto crowded = [&] {
    return count >= kMaxAliases ||
           mappings_ > kMaxMappingsPerPage * pages_.page_count();
  };
  if (!crowded()) return absl::OkStatus();
  std::vector<Alias*> by_age;
  by_age.reserve(count);
  for (Alias& alias : aliases_) by_age.push_back(&alias);
  std::sort(by_age.begin(), by_age.end(), [](const Alias* a, const Alias* b) {
    return a->last_used < b->last_used;
  });
  absl::Status status;
  for (Alias* alias : by_age) {
    if (!crowded() || !status.ok()) break;
    if (!alias->use->Idle()) continue;
    status = Drop(*alias);
    --count;
  }
  EraseDropped();
  return status;
}

absl::Status AliasTable::Trim(absl::FunctionRef<bool(Range)> is_settled) {
  absl::Status status;
  for (Alias& alias : aliases_) {
    status.Update(alias.use->Idle() ? Drop(alias) : Unmap(alias, is_settled));
  }
  EraseDropped();
  return status;
}

void AliasTable::ReleaseAll() {
  for (Alias& alias : aliases_) {
    Insist([&] { return Drop(alias); }).IgnoreError();
  }
  aliases_.clear();
}

absl::Status AliasTable::AllowAll() {
  for (const Alias& alias : aliases_) {
    for (const Mapping& mapping : alias.mappings) {
      STOWAGE_RETURN_IF_ERROR(source_.Allow(mapping.range));
    }
  }
  return absl::OkStatus();
}

}  // namespace stowage
