#ifndef STOWAGE_RUNTIME_POOL_PAGE_SOURCE_H_
#define STOWAGE_RUNTIME_POOL_PAGE_SOURCE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/range.h"

namespace stowage {

// Physical memory that maps whole, at any number of addresses.
struct Page {
  uint64_t handle = 0;
  uint64_t size = 0;
};

// Where a PagePool gets addresses and pages. Sizes and addresses are multiples
// of kGranule. A lack of memory is kOutOfMemory. Calls come one at a time, but
// for Drain.
class PageSource {
 public:
  virtual ~PageSource() = default;

  // False if a buffer must lie within one page, at its one address. Only for
  // memory that no queued work touches once it is free in an arena.
  virtual bool joins_pages() const { return true; }

  // All the memory there is.
  virtual uint64_t capacity() const = 0;
  // How much of it nobody has now.
  virtual absl::StatusOr<uint64_t> Available() = 0;

  virtual absl::StatusOr<Range> ReserveAddresses(uint64_t size) = 0;
  virtual absl::Status FreeAddresses(Range range) = 0;

  // No other page has `offset`, which with `size` is within twice the capacity.
  virtual absl::StatusOr<Page> Create(uint64_t offset, uint64_t size) = 0;
  // A page for an annex, which another process can map if it is `exportable`.
  virtual absl::StatusOr<Page> CreateApart(uint64_t /*size*/,
                                           bool /*exportable*/) {
    return absl::UnimplementedError("this memory has no annexes");
  }
  // Clears a new exportable page, which may have another buffer's old bytes.
  virtual absl::Status Zero(Range /*range*/) {
    return absl::UnimplementedError("this memory has no annexes");
  }
  virtual absl::Status Release(Page page) = 0;

  virtual absl::Status Map(uint64_t address, Page page) = 0;
  // Makes a row of whole mappings usable.
  virtual absl::Status Allow(Range range) = 0;
  // Takes away one mapping at once, even under running work.
  virtual absl::Status Unmap(Range range) = 0;

  // Waits for all work queued so far.
  virtual absl::Status Drain() = 0;

  // How many calls all of this has made to the driver or the kernel.
  virtual uint64_t calls() const = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_PAGE_SOURCE_H_
