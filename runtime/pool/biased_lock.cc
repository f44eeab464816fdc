#include "stowage/runtime/pool/biased_lock.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <deque>
#include <thread>
#include <utility>

namespace stowage {
namespace {

// Ending an ownership costs about as much as this many turns of the mutex.
constexpr uint32_t kClaimsToOwn = 128;

constinit ThreadRecord nobody;

bool Membarrier(int command) {
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

// Where the kernel refuses, no lock ever gets an owner.
bool CanForceBarriers() {
  static const bool can = Membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  return can;
}

}  // namespace

constinit thread_local ThreadRecord* BiasedLock::current_thread_ = &nobody;

class ThreadRegistry {
 public:
  static ThreadRecord& Current() {
    static auto* const registry = new ThreadRegistry;
    if (BiasedLock::current_thread_ == &nobody) {
      BiasedLock::current_thread_ = registry->Take();
      pthread_setspecific(registry->exit_key_, registry);
    }
    return *BiasedLock::current_thread_;
  }

 private:
  // A key's destructor, unlike a thread_local's, runs after every thread_local
  // destructor that may still free a buffer.
  ThreadRegistry() {
    pthread_key_create(&exit_key_, [](void* registry) {
      static_cast<ThreadRegistry*>(registry)->GiveBack(
          std::exchange(BiasedLock::current_thread_, &nobody));
    });
    // Without its record, a child owns none of the locks that it inherits.
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); },
                   [] {
                     mutex_.unlock();
                     BiasedLock::current_thread_ = &nobody;
                   });
  }

  ThreadRecord* Take() {
    const std::lock_guard lock(mutex_);
    ThreadRecord* record =
        spare_ != nullptr ? spare_ : &records_.emplace_back();
    spare_ = record->next_spare;
    record->serial = ++threads_;
    return record;
  }

  void GiveBack(ThreadRecord* record) {
    if (record == &nobody) return;
    const std::lock_guard lock(mutex_);
    record->serial = 0;
    record->next_spare = std::exchange(spare_, record);
  }

  static inline constinit std::mutex mutex_;
  pthread_key_t exit_key_{};
  // Owns them, so that those which a forked child abandons are no leak.
  std::deque<ThreadRecord> records_;
  ThreadRecord* spare_ = nullptr;
  uint64_t threads_ = 0;
};

const ThreadRecord& CurrentThread() { return ThreadRegistry::Current(); }

void BiasedLock::lock() {
  mutex_.lock();
  EvictOwner();
}

std::unique_lock<BiasedLock> BiasedLock::LockAsWell() {
  while (!mutex_.try_lock()) std::this_thread::yield();
  EvictOwner();
  return {*this, std::adopt_lock};
}

void BiasedLock::EvictOwner() {
  if (claimant_ != current_thread_) claims_ = 0;
  const ThreadRecord* owner = owner_.load(std::memory_order_relaxed);
  if (owner == nullptr || owner == current_thread_) return;
  owner_.store(nullptr);
  Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
  while (owner->inside.load(std::memory_order_acquire) == this) {
    std::this_thread::yield();
  }
}

bool BiasedLock::LockAndClaim() {
  if (process_.inherited()) return false;
  ThreadRecord& self = ThreadRegistry::Current();
  lock();
  claimant_ = &self;
  if (++claims_ >= kClaimsToOwn && CanForceBarriers()) {
    owner_.store(&self, std::memory_order_release);
  }
  return true;
}

}  // namespace stowage
