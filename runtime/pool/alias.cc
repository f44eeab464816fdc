#include "stowage/runtime/pool/alias.h"

#include <algorithm>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

struct Anchor {
  Range segment;
  // From the start of the row.
  uint64_t offset = 0;
};

Anchor LongestOf(const std::vector<Range>& segments) {
  Anchor longest;
  uint64_t offset = 0;
  for (const Range segment : segments) {
    if (segment.size() > longest.segment.size()) longest = {segment, offset};
    offset += segment.size();
  }
  return longest;
}

}  // namespace

Alias::Alias(PageSource& source, Range reserved)
    : source_(source),
      reserved_(reserved),
      use_(std::make_shared<AliasUse>()) {}

std::optional<Window> Alias::FindWindow(const FreeMap& free,
                                        uint64_t size) const {
  if (size_ < size) return std::nullopt;
  // The free stretch of the alias that ends where `segment` starts.
  Window window{};
  uint64_t found = 0;
  uint64_t segment_end = start_;
  for (const Range segment : segments_) {
    segment_end += segment.size();
    const Range run = found > 0 ? free.RunAt(segment.begin) : Range{};
    if (!run.empty()) {
      const Range free_front{segment.begin, std::min(run.end, segment.end)};
      const Range piece = free_front.Front(size - found);
      window.pieces.push_back(piece);
      found += piece.size();
      // The alias may begin and end in the same page.
      if (found == size && !piece.Overlaps(window.pieces.front())) {
        window.use = use_;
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
    window.address = segment_end - found;
  }
  return std::nullopt;
}

std::optional<uint64_t> Alias::StartThatSuits(const Row& row) const {
  const Anchor shown = LongestOf(segments_);
  const Anchor wanted = LongestOf(row.segments);
  if (!shown.segment.Overlaps(wanted.segment)) return std::nullopt;
  const uint64_t start = start_ + shown.offset + wanted.segment.begin -
                         shown.segment.begin - wanted.offset;
  if (start < reserved_.begin || start > reserved_.end ||
      row.size > reserved_.end - start) {
    return std::nullopt;
  }
  return start;
}

std::vector<Alias::Mapping> Alias::LayOut(const Row& row, uint64_t start) {
  std::vector<Mapping> mappings;
  mappings.reserve(row.entries.size());
  for (const auto& [home, page] : row.entries) {
    mappings.push_back({{start, start + page.size}, home});
    start += page.size;
  }
  return mappings;
}

bool Alias::Has(const std::vector<Mapping>& sorted, const Mapping& mapping) {
  const auto it = std::partition_point(
      sorted.begin(), sorted.end(),
      [&](const Mapping& m) { return m.range.begin < mapping.range.begin; });
  return it != sorted.end() && *it == mapping;
}

uint64_t Alias::CountInPlace(const Row& row, uint64_t start) const {
  const std::vector<Mapping> wanted = LayOut(row, start);
  return std::count_if(wanted.begin(), wanted.end(),
                       [&](const Mapping& m) { return Has(mappings_, m); });
}

absl::Status Alias::Show(const Row& row, uint64_t start) {
  segments_.clear();
  const std::vector<Mapping> wanted = LayOut(row, start);
  STOWAGE_RETURN_IF_ERROR(
      UnmapIf([&](const Mapping& mapping) { return !Has(wanted, mapping); }));
  // What is left is part of `wanted`; each turn fills the next hole in it.
  for (size_t first = 0; first < wanted.size(); ++first) {
    std::vector<Page> pages;
    for (size_t i = first; i < wanted.size() && !Has(mappings_, wanted[i]);
         ++i) {
      pages.push_back(row.entries[i].page);
    }
    if (pages.empty()) continue;
    STOWAGE_RETURN_IF_ERROR(MapRow(source_, wanted[first].range.begin, pages));
    const Mapping* added = &wanted[first];
    mappings_.insert(mappings_.begin() + static_cast<ptrdiff_t>(first), added,
                     added + pages.size());
    first += pages.size();
  }
  start_ = start;
  size_ = row.size;
  segments_ = row.segments;
  return absl::OkStatus();
}

absl::Status Alias::UnmapIf(absl::FunctionRef<bool(const Mapping&)> which) {
  absl::Status status;
  std::erase_if(mappings_, [&](const Mapping& mapping) {
    if (!which(mapping)) return false;
    segments_.clear();
    const absl::Status result = source_.Unmap(mapping.range);
    status.Update(result);
    return result.ok();
  });
  return status;
}

absl::Status Alias::Unmap(absl::FunctionRef<bool(Range)> which) {
  return UnmapIf([&](const Mapping& mapping) {
    return which({mapping.home, mapping.home + mapping.range.size()});
  });
}

absl::Status Alias::Release() {
  STOWAGE_RETURN_IF_ERROR(UnmapIf([](const Mapping&) { return true; }));
  return source_.FreeAddresses(reserved_);
}

absl::Status Alias::Allow() const {
  for (const Mapping& mapping : mappings_) {
    STOWAGE_RETURN_IF_ERROR(source_.Allow(mapping.range));
  }
  return absl::OkStatus();
}

}  // namespace stowage
