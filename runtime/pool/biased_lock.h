// A mutex that costs its usual user two plain stores and a load.

#ifndef STOWAGE_RUNTIME_POOL_BIASED_LOCK_H_
#define STOWAGE_RUNTIME_POOL_BIASED_LOCK_H_

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/base/optimization.h"
#include "stowage/runtime/pool/fork.h"

namespace stowage {

class BiasedLock;

// One for each thread that has used a lock. Records are never freed, since
// locks point at them; a new thread takes over that of one that has exited.
struct alignas(64) ThreadRecord {
  // The lock that the thread holds without its mutex.
  std::atomic<const BiasedLock*> inside{nullptr};
  // Unique to the thread that has the record now; 0 if none does.
  std::atomic<uint64_t> serial{0};
  ThreadRecord* next_spare = nullptr;
};

// This thread's record.
const ThreadRecord& CurrentThread();

// A thread that takes the lock many times in a row becomes its owner, and from
// then on only announces that it is inside. Any other thread takes the mutex,
// ends the ownership, forces a memory barrier on the owner (membarrier) and
// waits for it to leave. So a lock that threads share stays a plain mutex.
class BiasedLock {
 public:
  // The quickest way in, which only the owner finds open. A thread that holds
  // either kind of guard may not take a second BiasedLock, in any way.
  class OwnerGuard {
   public:
    [[gnu::always_inline]] explicit OwnerGuard(BiasedLock& lock)
        : thread_(current_thread_) {
      thread_->inside.store(&lock, std::memory_order_release);
      // The membarrier in lock() makes a full fence of this when it matters.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      held_ = lock.owner_.load(std::memory_order_acquire) == thread_;
    }
    [[gnu::always_inline]] ~OwnerGuard() { Leave(); }

    OwnerGuard(const OwnerGuard&) = delete;
    OwnerGuard& operator=(const OwnerGuard&) = delete;

    [[gnu::always_inline]] bool held() const {
      return ABSL_PREDICT_TRUE(held_);
    }
    [[gnu::always_inline]] void Leave() {
      thread_->inside.store(nullptr, std::memory_order_release);
    }

   private:
    ThreadRecord* const thread_;
    bool held_;
  };

  // The way in for a thread that may become the owner.
  class Guard {
   public:
    [[gnu::always_inline]] explicit Guard(BiasedLock& lock) : as_owner_(lock) {
      if (as_owner_.held()) return;
      as_owner_.Leave();
      if (lock.LockAndClaim()) locked_ = &lock;
    }
    [[gnu::always_inline]] ~Guard() {
      if (locked_ != nullptr) locked_->unlock();
    }

    // False only in a forked child, which must then touch nothing.
    [[gnu::always_inline]] bool held() const {
      return as_owner_.held() || locked_ != nullptr;
    }

   private:
    OwnerGuard as_owner_;
    BiasedLock* locked_ = nullptr;
  };

  // A hint, since the answer may change at once.
  bool IsOwnedByAnotherThread() const {
    const ThreadRecord* owner = owner_.load(std::memory_order_relaxed);
    return owner != nullptr && owner != current_thread_;
  }

  // The slow way in, for std::lock_guard.
  void lock();
  void unlock() { mutex_.unlock(); }

  // For a thread that already holds another through lock(). These locks have no
  // order among themselves, so such threads must exclude each other with a
  // mutex taken first. It polls, which TSan does not take for an order.
  [[nodiscard]] std::unique_lock<BiasedLock> LockAsWell();

 private:
  friend const ThreadRecord& CurrentThread();
  friend class ThreadRegistry;

  bool LockAndClaim();
  // Needs mutex_.
  void EvictOwner();

  // Until a thread has a record, it shares one that owns no lock.
  [[gnu::tls_model("initial-exec")]] static constinit thread_local ThreadRecord*
      current_thread_;

  std::atomic<ThreadRecord*> owner_{nullptr};
  std::mutex mutex_;
  // Who last took the mutex, and how many times in a row. Guarded by mutex_.
  const ThreadRecord* claimant_ = nullptr;
  uint32_t claims_ = 0;
  ProcessMark process_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_BIASED_LOCK_H_
