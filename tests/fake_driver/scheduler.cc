#include "stowage/tests/fake_driver/scheduler.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace stowage::fake {
namespace {

// A real stream's launch queue is about this deep.
constexpr size_t kQueueDepth = 1024;

constexpr auto kPollInterval = std::chrono::microseconds(50);
constexpr auto kHostPatience = std::chrono::seconds(10);

}  // namespace

bool Point::passed() const {
  return queue == nullptr || queue->completed >= count;
}

Point EndOf(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->completed + queue->pending.size()};
}

void Scheduler::Seed(uint64_t seed) {
  ForgetIdleQueues();
  random_.seed(seed);
}

void Scheduler::Enqueue(const std::shared_ptr<Queue>& queue, Work work,
                        Point after, bool survives_fault) {
  queue->pending.push_back(
      {std::move(after), std::move(work), Now(), survives_fault});
  if (queue->sloth == 0) {
    queue->sloth = DrawSloth();
    busy_.push_back(queue);
  }
  if (queue->pending.size() > kQueueDepth) {
    Advance(*queue, queue->completed + kQueueDepth / 2, {});
  }
  TakeTurn();
}

void Scheduler::TakeTurn() {
  if (busy_.empty()) return;
  std::swap(busy_[RandomBelow(busy_.size())], busy_.back());
  Queue& queue = *busy_.back();
  if (queue.pending.empty()) {
    queue.sloth = 0;
    busy_.pop_back();
  } else if (RandomBelow(queue.sloth) == 0) {
    // Half of all turns empty the queue.
    const uint64_t size = queue.pending.size();
    Advance(queue, queue.completed + std::min(size, 1 + RandomBelow(2 * size)),
            {});
    queue.sloth = DrawSloth();
  }
}

// `point` is a copy because its source may go while the mutex is released.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Scheduler::WaitFor(Point point) {
  Attempt attempt{.host_waits = true};
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (!point.passed() && !Advance(*point.queue, point.count, attempt)) {
    mutex_.unlock();
    std::this_thread::sleep_for(kPollInterval);
    mutex_.lock();
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kHostPatience;
    attempt.host_gives_up = now > *deadline;
  }
}

void Scheduler::RunInBackground(Point point) {
  background_.push_back(std::move(point));
  if (background_.size() == 1)
    std::thread([this] { RunBackgroundWork(); }).detach();
}

void Scheduler::RunBackgroundWork() {
  while (true) {
    std::this_thread::sleep_for(kPollInterval);
    const std::lock_guard lock(mutex_);
    std::erase_if(background_, [this](const Point& point) {
      return Advance(*point.queue, point.count, {});
    });
    if (background_.empty()) return;
  }
}

std::vector<Point> Scheduler::UnfinishedWork(std::optional<int> device) {
  ForgetIdleQueues();
  std::vector<Point> ends;
  for (const std::shared_ptr<Queue>& queue : busy_) {
    if (!device || queue->device == *device) ends.push_back(EndOf(queue));
  }
  std::shuffle(ends.begin(), ends.end(), random_);
  return ends;
}

// An operation depends only on earlier ones, so this never enters a queue that
// it is already advancing.
// NOLINTNEXTLINE(misc-no-recursion)
bool Scheduler::Advance(Queue& queue, uint64_t count, Attempt attempt) {
  while (queue.completed < count) {
    if (queue.stalled && !attempt.host_waits) return false;
    const Queue::Operation& next = queue.pending.front();
    if (!next.after.passed() &&
        !Advance(*next.after.queue, next.after.count, attempt)) {
      return false;
    }
    attempt.device = queue.device;
    attempt.queued_at = next.queued_at;
    attempt.earlier = queue.attempts++;
    const bool runs = next.work && (!faulted_ || next.survives_fault);
    if (runs && !next.work(attempt)) return false;
    queue.pending.pop_front();
    queue.attempts = 0;
    ++queue.completed;
  }
  return true;
}

// Far apart, so that one stream often runs well ahead of another.
uint64_t Scheduler::DrawSloth() {
  constexpr std::array<uint64_t, 4> kSloths = {1, 2, 8, 32};
  return kSloths[RandomBelow(kSloths.size())];
}

void Scheduler::ForgetIdleQueues() {
  for (const std::shared_ptr<Queue>& queue : busy_) {
    if (queue->pending.empty()) queue->sloth = 0;
  }
  std::erase_if(busy_, [](const auto& queue) { return queue->sloth == 0; });
}

}  // namespace stowage::fake
