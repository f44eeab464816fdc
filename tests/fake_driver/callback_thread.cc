#include "stowage/tests/fake_driver/callback_thread.h"

#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace stowage::fake {
namespace {

constinit thread_local bool is_callback_thread = false;

}  // namespace

bool CallbackThread::IsCurrent() { return is_callback_thread; }

void CallbackThread::Post(std::function<void()> callback) {
  const std::lock_guard lock(mutex_);
  callbacks_.push_back(std::move(callback));
  if (!std::exchange(started_, true)) std::thread([this] { Run(); }).detach();
  changed_.notify_all();
}

void CallbackThread::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return callbacks_.empty(); });
}

void CallbackThread::Run() {
  is_callback_thread = true;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !callbacks_.empty(); });
    const std::function<void()> callback = std::move(callbacks_.front());
    lock.unlock();
    callback();
    lock.lock();
    callbacks_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace stowage::fake
