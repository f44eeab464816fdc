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

std::optional<Window> AliasTable::Find(const FreeMap& free, uint64_t size) {
  for (Entry& entry : entries_) {
    if (std::optional<Window> window = entry.alias.FindWindow(free, size)) {
      entry.last_used = ++uses_;
      return window;
    }
  }
  return std::nullopt;
}

absl::StatusOr<Window> AliasTable::Stitch(std::vector<Range> pieces) {
  Row row;
  for (const Range piece : pieces) {
    row.segments.push_back(pages_.Outer(piece));
    row.size += row.segments.back().size();
    pages_.ForEachPage(row.segments.back(), [&](Range home, Page page) {
      row.entries.push_back({home.begin, page});
    });
  }
  Target target = ChoosePatch(row);
  if (target.entry == nullptr) {
    STOWAGE_ASSIGN_OR_RETURN(target, AddAlias(row));
  }
  Alias& alias = target.entry->alias;
  STOWAGE_RETURN_IF_ERROR(alias.Show(row, target.start));
  target.entry->last_used = ++uses_;
  remaps_ += row.entries.size() - target.pages_in_place;
  const uint64_t lead = pieces.front().begin - row.segments.front().begin;
  return Window{target.start + lead, std::move(pieces), alias.use()};
}

// A large buffer is mostly one long run, and often the same one as last time,
// so changing the rest of an idle alias is cheaper than mapping a new one. But
// two requests could then change one alias back and forth for ever. So an alias
// is patched only until that has cost as much as a new one.
AliasTable::Target AliasTable::ChoosePatch(const Row& row) {
  const uint64_t pages = row.entries.size();
  Target best;
  uint64_t best_cost = pages;
  for (Entry& entry : entries_) {
    const std::optional<uint64_t> start = entry.alias.StartThatSuits(row);
    if (!start) continue;
    const uint64_t in_place = entry.alias.CountInPlace(row, *start);
    // Unmapping takes about half as long as mapping.
    const uint64_t cost =
        pages - in_place + (entry.alias.mapping_count() - in_place) / 2;
    if (cost < best_cost && entry.patch_cost + cost < pages &&
        entry.alias.use()->Idle()) {
      best = {&entry, *start, in_place};
      best_cost = cost;
    }
  }
  if (best.entry != nullptr) best.entry->patch_cost += best_cost;
  return best;
}

absl::StatusOr<AliasTable::Target> AliasTable::AddAlias(const Row& row) {
  STOWAGE_RETURN_IF_ERROR(MakeRoom());
  // Room on both sides for patches.
  const uint64_t margin = RoundUp(row.size / 2, kGranule);
  STOWAGE_ASSIGN_OR_RETURN(const Range reserved,
                           source_.ReserveAddresses(row.size + 2 * margin));
  entries_.push_back({Alias(source_, reserved)});
  return Target{&entries_.back(), reserved.begin + margin};
}

absl::Status AliasTable::MakeRoom() {
  uint64_t mappings = 0;
  std::vector<std::list<Entry>::iterator> by_rest;
  for (auto it = entries_.begin(); it != entries_.end(); ++it) {
    mappings += it->alias.mapping_count();
    by_rest.push_back(it);
  }
  std::sort(by_rest.begin(), by_rest.end(),
            [](auto a, auto b) { return a->last_used < b->last_used; });
  for (const auto it : by_rest) {
    if (entries_.size() < kMaxAliases &&
        mappings <= kMaxMappingsPerPage * pages_.page_count()) {
      break;
    }
    if (!it->alias.use()->Idle()) continue;
    mappings -= it->alias.mapping_count();
    STOWAGE_RETURN_IF_ERROR(it->alias.Release());
    entries_.erase(it);
  }
  return absl::OkStatus();
}

absl::Status AliasTable::Trim(absl::FunctionRef<bool(Range)> is_settled) {
  absl::Status status;
  entries_.remove_if([&](Entry& entry) {
    const bool idle = entry.alias.use()->Idle();
    const absl::Status result =
        idle ? entry.alias.Release() : entry.alias.Unmap(is_settled);
    status.Update(result);
    return idle && result.ok();
  });
  return status;
}

void AliasTable::ReleaseAll() {
  for (Entry& entry : entries_) {
    Insist([&] { return entry.alias.Release(); }).IgnoreError();
  }
  entries_.clear();
}

absl::Status AliasTable::AllowAll() {
  for (const Entry& entry : entries_) {
    STOWAGE_RETURN_IF_ERROR(entry.alias.Allow());
  }
  return absl::OkStatus();
}

}  // namespace stowage
