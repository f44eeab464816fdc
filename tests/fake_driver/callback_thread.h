// The driver's own thread, which runs stream callbacks and the destructors of
// user objects.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_CALLBACK_THREAD_H_
#define STOWAGE_TESTS_FAKE_DRIVER_CALLBACK_THREAD_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace stowage::fake {

// Thread-safe. Must never be destroyed: the thread starts with the first
// callback and does not end.
class CallbackThread {
 public:
  // Whether the caller is inside a callback.
  static bool IsCurrent();

  void Post(std::function<void()> callback);

  // Waits until every callback posted so far has returned.
  void Drain();

 private:
  [[noreturn]] void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> callbacks_;  // The first may be running.
  bool started_ = false;
};

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_CALLBACK_THREAD_H_
