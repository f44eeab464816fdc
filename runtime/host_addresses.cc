#include "stowage/runtime/host_addresses.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"

namespace stowage {
namespace {

constexpr int kReservation = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

absl::StatusOr<Range> HostAddresses::ReserveAddresses(uint64_t size) {
  const std::string reserving =
      absl::StrCat("reserving ", FormatBytes(size), " of addresses");
  void* start = mmap(nullptr, size + kGranule, PROT_NONE, kReservation, -1, 0);
  STOWAGE_RETURN_IF_ERROR(Check(start != MAP_FAILED, reserving.c_str()));
  const auto first = reinterpret_cast<uint64_t>(start);
  const Range range{RoundUp(first, kGranule), RoundUp(first, kGranule) + size};
  if (first < range.begin) munmap(start, range.begin - first);
  munmap(At(range.end), first + size + kGranule - range.end);
  return range;
}

absl::Status HostAddresses::FreeAddresses(Range range) {
  return Check(munmap(At(range.begin), range.size()) == 0, "munmap");
}

absl::Status HostAddresses::Unmap(Range range) {
  return Check(mmap(At(range.begin), range.size(), PROT_NONE,
                    kReservation | MAP_FIXED, -1, 0) != MAP_FAILED,
               "mmap");
}

absl::Status HostAddresses::MapFromFile(int file, uint64_t address, Page page) {
  return Check(mmap(At(address), page.size, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED, file,
                    static_cast<off_t>(page.handle)) != MAP_FAILED,
               "mmap");
}

absl::Status HostAddresses::PunchHole(int file, Page page) {
  return Check(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         static_cast<off_t>(page.handle),
                         static_cast<off_t>(page.size)) == 0,
               "fallocate");
}

absl::Status HostAddresses::Count(absl::Status outcome) {
  ++calls_;
  return outcome;
}

absl::Status HostAddresses::Check(bool worked, const char* call) {
  return Count(worked ? absl::OkStatus() : ErrnoError(call));
}

}  // namespace stowage
