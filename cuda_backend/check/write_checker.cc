#include "stowage/cuda_backend/check/write_checker.h"

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

constexpr uint64_t kMostQuarantineBytes = 1024 * kMiB;

}  // namespace

WriteChecker::WriteChecker(Pool& pool, std::unique_ptr<Poisoner> poisoner)
    : pool_(pool),
      poisoner_(std::move(poisoner)),
      stock_(pool.OpenStock(std::make_shared<CudaStream>(poisoner_->context(),
                                                         poisoner_->stream()))),
      inspector_(*poisoner_, pool.tracker().name()) {}

WriteChecker::~WriteChecker() {
  CheckAtTheEnd();
  for (const GuardedBuffer& buffer : quarantine_) Sell(buffer.block);
  // No buffer is live, and the device has been waited for or has failed.
  for (const GuardedBuffer& buffer : in_use_.All()) Sell(buffer.block);
  pool_.CloseArena(*stock_);
}

absl::Status WriteChecker::Check() {
  STOWAGE_RETURN_IF_ERROR(pool_.CollectAfterDrain());
  const std::lock_guard lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(InspectAll());
  return inspector_.TakeReports();
}

void WriteChecker::CheckAtTheEnd() {
  const absl::Status failure = Insist([this]() -> absl::Status {
    STOWAGE_RETURN_IF_ERROR(pool_.CollectAfterDrain());
    const std::lock_guard lock(mutex_);
    return InspectAll();
  });
  // A static pool may outlast the driver, and then has had its check at exit.
  const NativeCode shut_down{NativeCode::Domain::kCuda,
                             CUDA_ERROR_DEINITIALIZED};
  if (!failure.ok() && NativeCodeOf(failure) != shut_down) {
    absl::FPrintF(stderr, "stowage: cannot check %s for stray writes: %s\n",
                  pool_.tracker().name(), failure.message());
  }
  const std::lock_guard lock(mutex_);
  if (const absl::Status found = inspector_.TakeReports(); !found.ok()) {
    absl::FPrintF(stderr, "stowage: in all, %s\n", found.message());
  }
}

absl::Status WriteChecker::Trim() {
  STOWAGE_RETURN_IF_ERROR(pool_.CollectAfterDrain());
  const std::lock_guard lock(mutex_);
  STOWAGE_RETURN_IF_ERROR(QuarantinePassed());
  STOWAGE_RETURN_IF_ERROR(ShrinkQuarantine(0));
  return InspectAll();
}

absl::StatusOr<std::optional<Allocation>> WriteChecker::Allocate(
    Arena& arena, uint64_t size) {
  pool_.Collect(arena);
  {
    const std::lock_guard lock(mutex_);
    STOWAGE_RETURN_IF_ERROR(QuarantinePassed());
    if (auto reused = ReuseTemporary(arena, size, QuarantineBytes())) {
      return reused;
    }
  }
  // Without the mutex, since the pool may wait for the device.
  const uint64_t block_size = GuardedBuffer::BlockSizeFor(arena, size);
  STOWAGE_ASSIGN_OR_RETURN(std::optional<Allocation> block,
                           pool_.TryAllocateStock(block_size));
  const std::lock_guard lock(mutex_);
  if (!block) {
    if (auto reused = ReuseTemporary(arena, size, 0)) return reused;
    STOWAGE_ASSIGN_OR_RETURN(block, BuyUnderPressure(block_size));
    if (!block) return std::nullopt;
  }
  if (absl::Status status =
          poisoner_->Poison({block->address, block->address + block->size});
      !status.ok()) {
    Sell(*block);
    return status;
  }
  return Lend(arena, GuardedBuffer::In(*block, arena, size));
}

// Each try that fails has waited for the device, so more frees may have passed.
absl::StatusOr<std::optional<Allocation>> WriteChecker::BuyUnderPressure(
    uint64_t size) {
  STOWAGE_RETURN_IF_ERROR(QuarantinePassed());
  do {
    STOWAGE_RETURN_IF_ERROR(ShrinkQuarantine(0));
    auto block = pool_.TryAllocateStock(size);
    if (!block.ok() || block->has_value()) return block;
    STOWAGE_RETURN_IF_ERROR(QuarantinePassed());
  } while (!quarantine_.empty());
  return std::nullopt;
}

// What a graph frees passes no fence while the graph lives. With the same size,
// the guards are already where they belong.
std::optional<Allocation> WriteChecker::ReuseTemporary(Arena& arena,
                                                       uint64_t size,
                                                       uint64_t spare) {
  if (arena.clock().reach() != Reach::kNever) return std::nullopt;
  std::optional<GuardedBuffer> buffer =
      in_use_.TakeFreed(arena.clock().key(), size, spare);
  if (!buffer) return std::nullopt;
  return Lend(arena,
              {.block = buffer->block, .bytes = buffer->bytes, .reused = true});
}

Allocation WriteChecker::Lend(Arena& arena, GuardedBuffer buffer) {
  const Range bytes = buffer.bytes;
  buffer.label = pool_.tracker().CurrentLabel();
  in_use_.Add(std::move(buffer));
  const std::lock_guard lock(arena.lock());
  return arena.AdmitLent(bytes.begin, bytes.size(), *this);
}

// Poison from the checker's own stream would come too late for a kernel that is
// launched right after the free, and cover its write.
void WriteChecker::Upkeep(Arena& arena) {
  const auto* stream =
      static_cast<const CudaStream*>(arena.clock().stream().get());
  if (stream == nullptr || &stream->context() != &poisoner_->context() ||
      stream->IsBlocked().value_or(true)) {
    return;
  }
  in_use_.PoisonLatestFrees(arena.clock().key(), [&](Range bytes) {
    using enum BuffersInUse::Fill;
    const bool queued = poisoner_->PoisonOn(stream->handle(), bytes).ok();
    // The stream's own thread may have begun a capture in between. To
    // assume so loses the block, so a question that fails is asked again.
    const auto blocked = stream->IsBlocked();
    if (blocked.ok() ? *blocked : stream->IsBlocked().value_or(true)) {
      return kPerhapsCaptured;
    }
    return queued ? kQueued : kNotQueued;
  });
}

uint64_t WriteChecker::QuarantineBytes() const {
  return std::min(kMostQuarantineBytes, pool_.ceiling() / 16);
}

absl::Status WriteChecker::QuarantinePassed() {
  absl::Status status;
  for (GuardedBuffer& buffer : in_use_.TakePassed()) {
    if (!buffer.poisoned && status.ok()) {
      status = poisoner_->Poison(buffer.bytes);
      buffer.poisoned = status.ok();
    }
    quarantined_bytes_ += buffer.block.size;
    quarantine_.push_back(std::move(buffer));
  }
  return status.ok() ? ShrinkQuarantine(QuarantineBytes()) : status;
}

absl::Status WriteChecker::ShrinkQuarantine(uint64_t bytes) {
  std::vector<GuardedBuffer> leaving;
  uint64_t rest = quarantined_bytes_;
  for (const GuardedBuffer& buffer : quarantine_) {
    if (rest - buffer.block.size < bytes) break;
    rest -= buffer.block.size;
    leaving.push_back(buffer);
  }
  STOWAGE_RETURN_IF_ERROR(inspector_.Inspect(leaving));
  for (const GuardedBuffer& buffer : leaving) {
    Sell(buffer.block);
    quarantine_.pop_front();
  }
  quarantined_bytes_ = rest;
  return absl::OkStatus();
}

absl::Status WriteChecker::InspectAll() {
  STOWAGE_RETURN_IF_ERROR(QuarantinePassed());
  std::vector<GuardedBuffer> all = in_use_.All();
  all.insert(all.end(), quarantine_.begin(), quarantine_.end());
  return inspector_.Inspect(all);
}

void WriteChecker::Sell(const Allocation& block) {
  const std::lock_guard lock(stock_->lock());
  stock_->Kill(block);
  stock_->Free(block);
  // The block is free either way, and a later call will try again.
  if (stock_->NeedsUpkeep()) pool_.Upkeep(*stock_).IgnoreError();
}

}  // namespace stowage
