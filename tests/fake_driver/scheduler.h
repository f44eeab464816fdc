// Decides when the fake's queued work runs: late, and in a seeded order that
// honours nothing but the dependencies that were asked for.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_SCHEDULER_H_
#define STOWAGE_TESTS_FAKE_DRIVER_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <vector>

namespace stowage::fake {

// The circumstances in which a piece of work is tried.
struct Attempt {
  int device = 0;
  uint64_t queued_at = 0;      // On Scheduler::Now's clock.
  uint64_t earlier = 0;        // How often this work has declined to finish.
  bool host_waits = false;     // A host thread is blocked on it...
  bool host_gives_up = false;  // ...and has been for so long that it is stuck.
};

// Returns false to be tried again later, which holds up its queue.
using Work = std::function<bool(const Attempt&)>;

struct Queue;

// The moment at which a queue has completed `count` operations. The default
// one has always passed.
struct Point {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;

  bool passed() const;
};

// The work of one stream. It outlives the stream's handle.
struct Queue {
  struct Operation {
    Point after;
    Work work;  // May be empty.
    uint64_t queued_at;
    bool survives_fault = false;
  };

  int device = 0;
  bool syncs_with_legacy = false;
  bool stalled = false;  // Runs only when the host waits for it.

  std::deque<Operation> pending;
  uint64_t completed = 0;
  uint64_t attempts = 0;  // Of the first pending operation.
  uint64_t sloth = 0;     // Takes one turn in this many; 0 when not in `busy_`.
};

// The point after everything now in `queue`.
Point EndOf(const std::shared_ptr<Queue>& queue);

// But for RunInBackground, work runs inside driver calls, so a seed and a
// single-threaded test give the same order every time. Callers hold `mutex`.
class Scheduler {
 public:
  explicit Scheduler(std::mutex& mutex) : mutex_(mutex) {}

  void Seed(uint64_t seed);
  uint64_t RandomBelow(uint64_t bound) { return random_() % bound; }

  // A clock that moves each time it is read.
  uint64_t Now() { return ++clock_; }

  void Enqueue(const std::shared_ptr<Queue>& queue, Work work, Point after = {},
               bool survives_fault = false);

  // Perhaps runs some work of some queue. Polling thus ends sooner or later.
  void TakeTurn();

  // Runs what `point` depends on and nothing else. Lets go of the mutex for as
  // long as that work is held up.
  void WaitFor(Point point);

  // Has a thread keep trying the work before `point`, until that has passed.
  void RunInBackground(Point point);

  // The ends of all unfinished queues, or of one device's, in random order.
  std::vector<Point> UnfinishedWork(std::optional<int> device = std::nullopt);

  // After a kernel's fault, queued work is dropped unless it survives one.
  void Fault() { faulted_ = true; }
  bool faulted() const { return faulted_; }

 private:
  bool Advance(Queue& queue, uint64_t count, Attempt attempt);
  void RunBackgroundWork();
  uint64_t DrawSloth();
  void ForgetIdleQueues();

  std::mutex& mutex_;
  std::mt19937_64 random_;
  uint64_t clock_ = 0;
  bool faulted_ = false;
  std::vector<std::shared_ptr<Queue>> busy_;  // Includes all that have work.
  std::vector<Point> background_;  // A thread runs while there are any.
};

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_SCHEDULER_H_
