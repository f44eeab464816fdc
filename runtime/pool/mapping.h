// All-or-nothing steps on a PageSource.

#ifndef STOWAGE_RUNTIME_POOL_MAPPING_H_
#define STOWAGE_RUNTIME_POOL_MAPPING_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "stowage/runtime/pool/page_source.h"

namespace stowage {

// Gives a call that lets go of something a second try: nobody could later.
template <typename Call>
absl::Status Insist(Call call) {
  return call().ok() ? absl::OkStatus() : call();
}

// Maps `pages` in a row from `address`, ready for use.
inline absl::Status MapRow(PageSource& source, uint64_t address,
                           absl::Span<const Page> pages) {
  absl::Status status;
  uint64_t end = address;
  for (const Page page : pages) {
    status = source.Map(end, page);
    if (!status.ok()) break;
    end += page.size;
  }
  if (status.ok()) status = source.Allow({address, end});
  for (const Page page : pages) {
    if (status.ok() || address == end) break;
    const Range mapped{address, address + page.size};
    Insist([&] { return source.Unmap(mapped); }).IgnoreError();
    address = mapped.end;
  }
  return status;
}

// Gives back a page that has only this mapping. If that fails, the page stays.
inline absl::Status UnmapAndRelease(PageSource& source, uint64_t address,
                                    Page page) {
  absl::Status status = source.Unmap({address, address + page.size});
  // Unmapped, the page is of no more use, whether or not this works.
  if (status.ok()) Insist([&] { return source.Release(page); }).IgnoreError();
  return status;
}

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_MAPPING_H_
