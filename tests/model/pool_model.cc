#include "stowage/tests/model/pool_model.h"

#include <algorithm>
#include <cstdint>

#include "gtest/gtest.h"
#include "stowage/cuda_backend/check/guarded_buffer.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/growth_policy.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::model {
namespace {

using test::kMiB;

// More than alignment and whole pages can add to one buffer.
constexpr uint64_t kRounding = 16 * kMiB;

int64_t StreamWaits() {
  return test::CallCount(test::DriverCall::kStreamWaitEvent);
}

// Unlike a pool's statistics, this can be read without changing the pool.
uint64_t UsedOnAllCards() {
  uint64_t used = 0;
  for (int device = 0; device < fake::kDeviceCount; ++device) {
    used += fake::PhysicalBytes(device);
  }
  return used;
}

}  // namespace

absl::Status Call(absl::FunctionRef<absl::Status()> call) {
  const absl::Status status = call();
  return !status.ok() && test::StopFailing() ? call() : status;
}

uint64_t PoolModel::ceiling() const {
  return std::min(capacity_, pool_.limit());
}

void PoolModel::AddLive(uint64_t size) {
  live_ += size;
  if (exact_) peak_live_ = std::max<uint64_t>(peak_live_, live_);
}

// An injected failure may have claimed that the card is full.
void PoolModel::ExpectNoRoomFor(uint64_t size, const absl::Status& status,
                                uint64_t used_before) {
  EXPECT_TRUE(status.ok() || KindOf(status) == ErrorKind::kOutOfMemory ||
              KindOf(status) == ErrorKind::kNeverFits)
      << "for " << size << " bytes: " << status;
  if (!exact_ || memory_ == Memory::kDriverPool || test::StopFailing()) return;
  uint64_t held = pool_.statistics().held_bytes;
  // A wait may have been for pages that then went back to the driver.
  if (status.ok())
    held += used_before - std::min(used_before, UsedOnAllCards());
  EXPECT_GT(held + size + kRounding, ceiling())
      << "with room to grow, the pool waited or refused: " << status;
}

bool PoolModel::Allocate(uint64_t size,
                         absl::FunctionRef<absl::Status()> allocate,
                         bool placed) {
  const int64_t stream_waits = StreamWaits();
  const int64_t host_waits = test::HostWaitCount();
  const uint64_t used = UsedOnAllCards();
  // The host may also wait for what destroyed streams have left.
  const bool much_is_unused = used > live_ + kLeastStrandedForDrain;
  const absl::Status status = Call(allocate);
  if (status.ok()) {
    ++allocations_;
    AddLive(size);
    if (placed && exact_) ++placed_;
  }
  if (exact_) {
    EXPECT_EQ(KindOf(status) == ErrorKind::kNeverFits, size > ceiling())
        << status;
  }
  const bool waited = StreamWaits() != stream_waits ||
                      (test::HostWaitCount() != host_waits && !much_is_unused);
  if (!status.ok() || (waited && !placed && !checked_)) {
    ExpectNoRoomFor(size, status, used);
  }
  return status.ok();
}

bool PoolModel::Resize(uint64_t from, uint64_t to,
                       absl::FunctionRef<absl::Status()> resize) {
  const absl::Status status = Call(resize);
  if (status.ok()) {
    Freed(from);
    AddLive(to);
  } else if (to <= from) {
    ADD_FAILURE() << "a shrink failed: " << status;
  } else {
    ExpectNoRoomFor(to - from, status);
  }
  return status.ok();
}

void PoolModel::Imported(uint64_t size) {
  ++allocations_;
  AddLive(size);
  if (exact_) unheld_ += size + kRounding;
}

uint64_t PoolModel::Sleep(uint64_t live,
                          absl::FunctionRef<absl::Status()> sleep) {
  const uint64_t before = pool_.statistics().held_bytes;
  EXPECT_OK(Call(sleep));
  if (!exact_) return 0;
  const uint64_t after = pool_.statistics().held_bytes;
  EXPECT_LE(after + live, before);
  unheld_ += before - after;
  return before - after;
}

bool PoolModel::Wake(uint64_t given_back,
                     absl::FunctionRef<absl::Status()> wake) {
  const absl::Status status = Call(wake);
  if (!status.ok()) {
    ExpectNoRoomFor(given_back, status);
  } else if (exact_) {
    unheld_ -= given_back;
  }
  return status.ok();
}

void PoolModel::Apply(const Operation& operation, uint64_t unflushed) {
  if (operation.verb == Verb::kTrim) {
    EXPECT_OK(Call([&] { return pool_.Trim(); }));
  } else if (operation.verb == Verb::kSetLimit) {
    SetLimit(operation.value);
  } else if (operation.verb == Verb::kPreallocate) {
    Preallocate(operation.value);
  } else {
    CheckFigures(unflushed);
    if (exact_ && operation.value % 2 == 1) {
      pool_.ResetPeaks();
      peak_live_ = live_;
    }
  }
}

void PoolModel::SetLimit(uint64_t headroom) {
  const uint64_t before = pool_.limit();
  const uint64_t limit = headroom == 0 ? kNoLimit : live_ + 4 * headroom;
  const absl::Status status = Call([&] { return pool_.SetLimit(limit); });
  if (!status.ok()) {
    EXPECT_EQ(KindOf(status), ErrorKind::kOutOfMemory) << status;
  }
  if (exact_) {
    EXPECT_EQ(pool_.limit(), status.ok() ? limit : before);
  }
}

void PoolModel::Preallocate(uint64_t more) {
  const uint64_t bytes = pool_.statistics().held_bytes + more;
  const absl::Status status = Call([&] { return pool_.Preallocate(bytes); });
  if (!exact_) return;
  if (status.ok()) {
    // A placed buffer's pages may have gone back since.
    const Statistics figures = pool_.statistics();
    EXPECT_GE(placed_ > 0 ? figures.peak_held_bytes : figures.held_bytes,
              bytes);
  } else if (memory_ != Memory::kDriverPool) {
    EXPECT_GT(bytes + kRounding, ceiling()) << status;
  }
}

void PoolModel::CheckFigures(uint64_t unflushed) {
  const Statistics figures = pool_.statistics();
  EXPECT_GE(figures.peak_held_bytes, figures.held_bytes);
  EXPECT_LE(figures.peak_held_bytes, capacity_);
  if (!exact_) return;
  EXPECT_EQ(figures.live_bytes, live_.load());
  EXPECT_EQ(figures.peak_live_bytes, peak_live_);
  EXPECT_EQ(figures.allocations, allocations_.load());
  EXPECT_GE(figures.pending_bytes, unflushed);
  // A buffer that has shrunk to nothing has padding, but no page.
  EXPECT_GE(figures.held_bytes + unheld_ + placed_ * 2 * kMiB,
            figures.live_bytes + figures.pending_bytes);
  if (memory_ == Memory::kDriverPool) return;
  // A buffer that has shrunk to nothing has padding, but no page.
  EXPECT_GE(figures.held_bytes + unheld_ + placed_ * 2 * kMiB,
            figures.live_bytes + figures.pending_bytes + figures.padding_bytes);
  EXPECT_LE(figures.held_bytes, ceiling());
}

void PoolModel::ExpectEmpty(absl::FunctionRef<void(uint64_t)> use_once) {
  EXPECT_EQ(live_.load(), 0);
  EXPECT_EQ(pool_.statistics().allocations, allocations_.load());
  if (const uint64_t all = ceiling() / (2 * kMiB) * (2 * kMiB)) {
    use_once(checked_ ? all - 2 * kGuardBytes : all);
  }
  EXPECT_OK(pool_.Trim());
  const Statistics figures = pool_.statistics();
  EXPECT_EQ(figures.live_bytes + figures.pending_bytes + figures.padding_bytes +
                figures.held_bytes,
            0)
      << figures;
}

}  // namespace stowage::model
