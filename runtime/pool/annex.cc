#include "stowage/runtime/pool/annex.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"
#include "stowage/runtime/pool/mapping.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {

Annex::Annex(PagePool& pool, Use use, std::string label)
    : pool_(pool),
      use_(use),
      label_(std::move(label)),
      pages_(*pool.source_, use == Use::kExport) {}

Annex::~Annex() {
  if (pool_.inherited()) return;
  pages_.VacateAll().IgnoreError();
  for (const Range range : reserved_) {
    Insist([&] { return pool_.source_->FreeAddresses(range); }).IgnoreError();
  }
}

void Annex::Close() {
  if (pool_.inherited()) return;
  const std::lock_guard lock(pool_.mutex());
  closed_ = true;
}

absl::Status Annex::CheckAwake(absl::string_view what) const {
  if (!asleep_) return absl::OkStatus();
  return MakeError(ErrorKind::kAsleep,
                   absl::StrCat(what, ": group \"",
                                absl::Utf8SafeCEscape(label_), "\" is asleep"));
}

absl::StatusOr<Allocation> Annex::Allocate(Arena& arena, uint64_t size,
                                           uint64_t max_size) {
  STOWAGE_RETURN_IF_ERROR(pool_.CheckFits(size));
  STOWAGE_ASSIGN_OR_RETURN(const uint64_t address,
                           Place(max_size > 0 ? size : arena.PaddedSize(size),
                                 max_size, arena.alignment()));
  const std::lock_guard lock(arena.lock());
  return arena.AdmitLent(address, size, *this);
}

absl::StatusOr<Allocation> Annex::Import(Arena& arena, Range range,
                                         std::shared_ptr<void> owner) {
  const std::lock_guard lock(pool_.mutex());
  pool_.Reclaim(nullptr, PagePool::Effort::kCalm);
  if (range.begin == 0 || range.empty() || buffers_.contains(range.begin)) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        absl::StrFormat(
            "cannot adopt %d bytes at %#x: they are empty, or still "
            "belong to a buffer that is live or in use",
            range.size(), range.begin));
  }
  buffers_.emplace(range.begin, Placed{.block = kNoBlock,
                                       .size = range.size(),
                                       .owner = std::move(owner)});
  imported_ += range.size();
  const std::lock_guard arena_lock(arena.lock());
  return arena.AdmitLent(range.begin, range.size(), *this);
}

absl::StatusOr<uint64_t> Annex::Place(uint64_t size, uint64_t max_size,
                                      uint64_t alignment) {
  const uint64_t capacity = pool_.source_->capacity();
  if (max_size > capacity) {
    return MakeError(
        ErrorKind::kNeverFits,
        absl::StrCat("a buffer can never grow to ", max_size,
                     " bytes: the device has ", FormatBytes(capacity)));
  }
  uint64_t extent = size;
  if (max_size > 0 || use_ == Use::kExport) {
    alignment = kGranule;
    extent = RoundUp(std::max(size, max_size), kGranule);
  }
  uint64_t address = 0;
  STOWAGE_RETURN_IF_ERROR(pool_.GrowApart(size, [&]() -> absl::StatusOr<bool> {
    STOWAGE_RETURN_IF_ERROR(CheckAwake("cannot allocate"));
    STOWAGE_ASSIGN_OR_RETURN(const BlockId block,
                             TakeAddresses(extent, alignment));
    address = addresses_.range(block).begin;
    absl::StatusOr<bool> claimed = TryClaim({address, address + size});
    if (claimed.value_or(false)) {
      buffers_.emplace(address, Placed{block, max_size, size, size});
      placed_bytes_ += size;
    } else {
      addresses_.Free(block);
    }
    return claimed;
  }));
  return address;
}

absl::StatusOr<BlockId> Annex::TakeAddresses(uint64_t size,
                                             uint64_t alignment) {
  const uint64_t enough = size + alignment - kMinAlignment;
  BlockId free = addresses_.Find(enough);
  if (free == kNoBlock) {
    // The last granule stays out of use, so that no page spans two of these.
    const uint64_t usable =
        RoundUp(std::max(enough, pool_.source_->capacity()), kGranule);
    STOWAGE_ASSIGN_OR_RETURN(
        const Range range, pool_.source_->ReserveAddresses(usable + kGranule));
    reserved_.push_back(range);
    free = addresses_.Add(range.Front(usable));
  }
  const uint64_t address = RoundUp(addresses_.range(free).begin, alignment);
  return addresses_.Carve(free, {address, address + size});
}

absl::StatusOr<bool> Annex::TryClaim(Range range) {
  const uint64_t missing = pages_.Missing(range);
  return pool_.TryGrow(missing, [&] { return pages_.Claim(range); });
}

absl::Status Annex::Resize(uint64_t address, uint64_t size) {
  std::unique_lock lock(pool_.mutex());
  STOWAGE_RETURN_IF_ERROR(CheckAwake("cannot resize a buffer"));
  // Another thread may have freed it.
  auto found = buffers_.find(address);
  if (found == buffers_.end()) return absl::OkStatus();
  const Placed before = found->second;
  if (size > before.max_size || before.max_size == 0) {
    return MakeError(
        ErrorKind::kOutOfRange,
        absl::StrCat("cannot resize a buffer to ", size,
                     " bytes: it was allocated with a max_size of ",
                     before.max_size));
  }
  if (size <= before.claimed) {
    SetSize(found->second, size);
    return absl::OkStatus();
  }
  STOWAGE_RETURN_IF_ERROR(pool_.CheckFits(size));
  ++holds_;
  lock.unlock();
  const absl::Cleanup let_go = [&] {
    lock.lock();
    --holds_;
  };
  // The out-of-memory handler may do anything between two tries.
  return pool_.GrowApart(size - before.size, [&]() -> absl::StatusOr<bool> {
    STOWAGE_RETURN_IF_ERROR(CheckAwake("cannot resize a buffer"));
    found = buffers_.find(address);
    if (found == buffers_.end()) return true;
    Placed& buffer = found->second;
    const uint64_t claimed = std::max(size, buffer.claimed);
    STOWAGE_ASSIGN_OR_RETURN(
        const bool grown,
        TryClaim({address + buffer.claimed, address + claimed}));
    if (grown) SetSize(buffer, size);
    return grown;
  });
}

void Annex::SetSize(Placed& buffer, uint64_t size) {
  tail_bytes_ -= buffer.claimed - buffer.size;
  placed_bytes_ += size - std::exchange(buffer.size, size);
  buffer.claimed = std::max(size, buffer.claimed);
  tail_bytes_ += buffer.claimed - size;
}

void Annex::Shorten(uint64_t address, FenceSet fences) {
  const std::lock_guard lock(pool_.mutex());
  const auto found = buffers_.find(address);
  if (found == buffers_.end()) return;
  Placed& buffer = found->second;
  const Range tail{address + buffer.size, address + buffer.claimed};
  if (tail.empty()) return;
  buffer.claimed = buffer.size;
  ++holds_;
  const std::lock_guard inbox_lock(inbox_mutex_);
  inbox_.push_back({tail, std::move(fences)});
}

void Annex::TakeBack(uint64_t address, FencePtr fence) {
  Returned returned{{address, address}};
  returned.fences.Add(std::move(fence));
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back(std::move(returned));
}

void Annex::Collect(const FencePtr& drain) {
  if (frozen_) return;
  std::vector<Returned> arrived;
  {
    const std::lock_guard lock(inbox_mutex_);
    arrived.swap(inbox_);
  }
  const auto route = [&](Returned& returned) {
    // A borrower on another device may have left a fence that only a drain of
    // that device's pool would pass.
    if (drain != nullptr && !returned.range.empty()) {
      returned.fences = {};
      returned.fences.Add(drain);
    }
    Route(std::move(returned));
  };
  for (auto& entry : drain ? waiting_.TakeAll() : waiting_.TakePassed()) {
    route(entry.item);
  }
  for (Returned& returned : arrived) route(returned);
}

void Annex::Route(Returned returned) {
  if (FencePtr fence = returned.fences.Unpassed()) {
    waiting_.Push({std::move(fence), std::move(returned)});
  } else if (const Range range = returned.range; !range.empty()) {
    pages_.Unclaim(range);
    tail_bytes_ -= range.size();
    --holds_;
  } else {
    const Placed buffer = buffers_.extract(range.begin).mapped();
    if (buffer.block == kNoBlock) {
      imported_ -= buffer.size;
      return;
    }
    tail_bytes_ -= buffer.claimed - buffer.size;
    placed_bytes_ -= buffer.size;
    pages_.Unclaim({range.begin, range.begin + buffer.claimed});
    // A page that would not go must not be exported with another's bytes.
    if (use_ != Use::kExport || pages_.At(range.begin).size == 0) {
      addresses_.Free(buffer.block);
    }
  }
}

Page Annex::PageAt(uint64_t address) {
  const std::lock_guard lock(pool_.mutex());
  return buffers_.contains(address) ? pages_.At(address) : Page{};
}

absl::StatusOr<std::vector<Range>> Annex::Freeze() {
  if (pool_.inherited()) return InheritedError();
  SweepGraveyard();
  std::unique_lock lock(pool_.mutex());
  const bool was_asleep = asleep_.exchange(true);
  // Also before a wake, which then leaves out the buffers freed meanwhile.
  if (absl::Status status = pool_.Drain(lock); !status.ok()) {
    asleep_ = was_asleep;
    return status;
  }
  pool_.Reclaim(nullptr, PagePool::Effort::kCalm);
  frozen_ = true;
  return pages_.List();
}

absl::Status Annex::Vacate() {
  const std::lock_guard lock(pool_.mutex());
  return pages_.VacateAll();
}

// Page by page, so that one is restored while the next is mapped.
absl::Status Annex::Refill(const std::vector<Range>& pages,
                           absl::FunctionRef<absl::Status(Range)> restore) {
  for (const Range page : pages) {
    STOWAGE_RETURN_IF_ERROR(pool_.GrowApart(page.size(), [&] {
      const uint64_t missing = page.size() - pages_.At(page.begin).size;
      return pool_.TryGrow(missing, [&] { return pages_.Refill(page); });
    }));
    STOWAGE_RETURN_IF_ERROR(restore(page));
  }
  return absl::OkStatus();
}

void Annex::Unfreeze(bool asleep) {
  const std::lock_guard lock(pool_.mutex());
  frozen_ = false;
  asleep_ = asleep;
}

}  // namespace stowage
