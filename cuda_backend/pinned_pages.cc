#include "stowage/cuda_backend/pinned_pages.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "stowage/cuda_backend/drain.h"
#include "stowage/cuda_backend/lanes.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/host_pages.h"

namespace stowage {

PinnedPages::PinnedPages(const Context& context) : context_(context) {
  // Drivers before 12.2 do not know the attribute.
  if (context.driver().DeviceGetAttribute(&numa_node_,
                                          CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
                                          context.device()) != CUDA_SUCCESS) {
    numa_node_ = -1;
  }
}

uint64_t PinnedPages::capacity() const { return SystemMemorySize(); }

// Touching more than this would get some process killed, not fail.
absl::StatusOr<uint64_t> PinnedPages::Available() {
  std::ifstream figures("/proc/meminfo");
  std::string name;
  uint64_t kibibytes = 0;
  while (figures >> name >> kibibytes) {
    if (name == "MemAvailable:") return kibibytes << 10;
    figures.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return capacity();
}

// A page has memory only while it is mapped.
absl::StatusOr<Page> PinnedPages::Create(uint64_t offset, uint64_t size) {
  return Page{offset, size};
}

absl::Status PinnedPages::Release(Page /*page*/) { return absl::OkStatus(); }

absl::Status PinnedPages::Map(uint64_t address, Page page) {
  const Range range{address, address + page.size};
  STOWAGE_RETURN_IF_ERROR(
      Check(mmap(At(address), page.size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
            "mmap"));
  Populate(range);
  absl::Status status = Register(range);
  if (!status.ok()) HostAddresses::Unmap(range).IgnoreError();
  return status;
}

// All of this is advice: where the kernel declines, the memory is only slower.
void PinnedPages::Populate(Range range) const {
  madvise(At(range.begin), range.size(), MADV_HUGEPAGE);
  // A fork would copy pinned pages at once.
  madvise(At(range.begin), range.size(), MADV_DONTFORK);
  if (numa_node_ >= 0) {
    const auto node = static_cast<size_t>(numa_node_);
    std::vector<uint64_t> mask(node / 64 + 1);
    mask.back() = uint64_t{1} << (node % 64);
    syscall(SYS_mbind, range.begin, range.size(), MPOL_PREFERRED, mask.data(),
            mask.size() * 64 + 1, 0);
  }
  // Registering touches the pages too, on one thread.
  constexpr uint64_t kSmallestShared = 32 * kMiB;
  if (range.size() < kSmallestShared) return;
  const auto step = static_cast<uint64_t>(getpagesize());
  std::atomic<uint64_t> next{range.begin};
  RunLanes(LanesFor(range.size()), [&](size_t /*lane*/) {
    for (uint64_t start = 0; (start = next.fetch_add(kGranule)) < range.end;) {
      for (uint64_t at = start; at < start + kGranule; at += step) {
        *static_cast<volatile char*>(At(at)) = 0;
      }
    }
  });
}

absl::Status PinnedPages::Register(Range range) {
  return Count(CallDriver(context_, "cuMemHostRegister", [&] {
    return context_.driver().MemHostRegister(
        At(range.begin), range.size(),
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  }));
}

absl::Status PinnedPages::Unmap(Range range) {
  STOWAGE_RETURN_IF_ERROR(
      Count(CallDriver(context_, "cuMemHostUnregister", [&] {
        return context_.driver().MemHostUnregister(At(range.begin));
      })));
  return HostAddresses::Unmap(range);
}

// Any GPU can reach the pages.
absl::Status PinnedPages::Drain() { return DrainEveryContext(); }

}  // namespace stowage
