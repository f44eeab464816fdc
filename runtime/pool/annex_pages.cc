#include "stowage/runtime/pool/annex_pages.h"

#include <algorithm>
#include <iterator>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {

template <typename Map>
auto AnnexPages::FirstOverlap(Map& entries, uint64_t address) {
  const auto above = entries.upper_bound(address);
  if (above == entries.begin()) return above;
  const auto below = std::prev(above);
  return below->first + below->second.size > address ? below : above;
}

// A granule that the range only begins or ends in is a page by itself, so that
// a neighbour never keeps a large page.
std::vector<Range> AnnexPages::PagesToAdd(Range range) const {
  std::vector<Range> pages;
  if (range.empty()) return pages;
  const Range inner = range.AlignedTo(kGranule);
  Range rest{RoundDown(range.begin, kGranule), RoundUp(range.end, kGranule)};
  for (auto next = FirstOverlap(entries_, rest.begin); !rest.empty();) {
    if (next != entries_.end() && next->first <= rest.begin) {
      rest.begin = next->first + next->second.size;
      ++next;
      continue;
    }
    Range page = rest;
    if (next != entries_.end()) page.end = std::min(page.end, next->first);
    if (!exportable_) {
      const bool ragged = rest.begin < inner.begin || rest.begin >= inner.end;
      page = page.Front(
          ragged ? kGranule
                 : std::min(kMaxAnnexPageSize, inner.end - rest.begin));
    }
    pages.push_back(page);
    rest.begin = page.end;
  }
  return pages;
}

uint64_t AnnexPages::Missing(Range range) const {
  uint64_t bytes = 0;
  for (const Range page : PagesToAdd(range)) bytes += page.size();
  return bytes;
}

absl::Status AnnexPages::Claim(Range range) {
  for (const Range page : PagesToAdd(range)) {
    Entry entry{.size = page.size()};
    if (absl::Status status = Fill(page.begin, entry); !status.ok()) {
      DropUnclaimed(range);
      return status;
    }
    entries_.emplace(page.begin, entry);
    size_ += entry.size;
  }
  for (auto it = FirstOverlap(entries_, range.begin);
       it != entries_.end() && it->first < range.end; ++it) {
    it->second.claimed +=
        range.Overlap({it->first, it->first + it->second.size}).size();
  }
  return absl::OkStatus();
}

void AnnexPages::Unclaim(Range range) {
  for (auto it = FirstOverlap(entries_, range.begin);
       it != entries_.end() && it->first < range.end; ++it) {
    it->second.claimed -=
        range.Overlap({it->first, it->first + it->second.size}).size();
  }
  DropUnclaimed(range);
}

// A page that cannot be unmapped stays, and is held until the annex ends.
void AnnexPages::DropUnclaimed(Range range) {
  auto it = FirstOverlap(entries_, range.begin);
  while (it != entries_.end() && it->first < range.end) {
    if (it->second.claimed == 0 &&
        Insist([&] { return Vacate(it->first, it->second); }).ok()) {
      size_ -= it->second.size;
      it = entries_.erase(it);
    } else {
      ++it;
    }
  }
}

std::vector<Range> AnnexPages::List() const {
  std::vector<Range> pages;
  for (const auto& [address, entry] : entries_) {
    pages.push_back({address, address + entry.size});
  }
  return pages;
}

Page AnnexPages::At(uint64_t address) const {
  const auto it = entries_.find(address);
  return it == entries_.end() ? Page{} : it->second.memory;
}

absl::Status AnnexPages::Fill(uint64_t address, Entry& entry) {
  if (entry.memory.size > 0) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const Page page,
                           source_.CreateApart(entry.size, exportable_));
  if (absl::Status status = MapRow(source_, address, {page}); !status.ok()) {
    Insist([&] { return source_.Release(page); }).IgnoreError();
    return status;
  }
  entry.memory = page;
  held_ += page.size;
  if (!exportable_) return absl::OkStatus();
  absl::Status status = source_.Zero({address, address + page.size});
  if (!status.ok())
    Insist([&] { return Vacate(address, entry); }).IgnoreError();
  return status;
}

absl::Status AnnexPages::Vacate(uint64_t address, Entry& entry) {
  if (entry.memory.size == 0) return absl::OkStatus();
  STOWAGE_RETURN_IF_ERROR(UnmapAndRelease(source_, address, entry.memory));
  entry.memory = {};
  held_ -= entry.size;
  return absl::OkStatus();
}

absl::Status AnnexPages::VacateAll() {
  absl::Status status;
  for (auto& page : entries_) {
    status.Update(Insist([&] { return Vacate(page.first, page.second); }));
  }
  return status;
}

absl::Status AnnexPages::Refill(Range page) {
  return Fill(page.begin, entries_.at(page.begin));
}

absl::Status AnnexPages::AllowAll() {
  for (const auto& [address, entry] : entries_) {
    if (entry.memory.size == 0) continue;
    STOWAGE_RETURN_IF_ERROR(source_.Allow({address, address + entry.size}));
  }
  return absl::OkStatus();
}

}  // namespace stowage
