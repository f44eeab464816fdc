#include "stowage/tests/model/pool_model.h"

#include <algorithm>
#include <cstdint>

#include "gtest/gtest.h"
#include "stowage/runtime/error.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::model {
namespace {

using test::kMiB;

// More than alignment and whole pages can add to one buffer.
constexpr uint64_t kRounding = 16 * kMiB;

int64_t Waits() {
  return test::HostWaitCount() +
         test::CallCount(test::DriverCall::kStreamWaitEvent);
}

}  // namespace

absl::Status Call(absl::FunctionRef<absl::Status()> call) {
  const absl::Status status = call();
  return !status.ok() && test::StopFailing() ? call() : status;
}

uint64_t PoolModel::ceiling() const {
  return std::min(capacity_, pool_.limit());
}

bool PoolModel::Allocate(uint64_t size,
                         absl::FunctionRef<absl::Status()> allocate) {
  const int64_t waits = Waits();
  const absl::Status status = Call(allocate);
  if (status.ok()) {
    ++allocations_;
    live_ += size;
  } else if (KindOf(status) != ErrorKind::kOutOfMemory &&
             KindOf(status) != ErrorKind::kNeverFits) {
    ADD_FAILURE() << "allocating " << size << " bytes: " << status;
  }
  if (!exact_) return status.ok();

  peak_live_ = std::max<uint64_t>(peak_live_, live_);
  EXPECT_EQ(KindOf(status) == ErrorKind::kNeverFits, size > ceiling())
      << status;
  // An injected failure may have claimed that the card is full.
  const bool pressed = !status.ok() || Waits() != waits;
  if (pressed && memory_ != Memory::kDriverPool && !test::StopFailing()) {
    EXPECT_GT(pool_.statistics().held_bytes + size + kRounding, ceiling())
        << "with room to grow, the pool waited or refused: " << status;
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
    EXPECT_GE(pool_.statistics().held_bytes, bytes);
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
  EXPECT_GE(figures.held_bytes, figures.live_bytes + figures.pending_bytes);
  if (memory_ == Memory::kDriverPool) return;
  EXPECT_GE(figures.held_bytes,
            figures.live_bytes + figures.pending_bytes + figures.padding_bytes);
  EXPECT_LE(figures.held_bytes, ceiling());
}

void PoolModel::ExpectEmpty(absl::FunctionRef<void(uint64_t)> use_once) {
  EXPECT_EQ(live_.load(), 0);
  EXPECT_EQ(pool_.statistics().allocations, allocations_.load());
  if (const uint64_t all = ceiling() / (2 * kMiB) * (2 * kMiB)) use_once(all);
  EXPECT_OK(pool_.Trim());
  const Statistics figures = pool_.statistics();
  EXPECT_EQ(figures.live_bytes + figures.pending_bytes + figures.padding_bytes +
                figures.held_bytes,
            0)
      << figures;
}

}  // namespace stowage::model
