#ifndef STOWAGE_RUNTIME_POOL_STACK_H_
#define STOWAGE_RUNTIME_POOL_STACK_H_

#include <algorithm>
#include <cstddef>
#include <memory>

namespace stowage {

// A vector that grows only when told to. A hot path can so leave that to its
// slow path, and needs no call and no saved registers of its own.
template <typename T>
class Stack {
 public:
  bool empty() const { return end_ == items_.get(); }
  bool full() const { return end_ == limit_; }
  size_t size() const { return end_ - items_.get(); }
  T* begin() { return items_.get(); }
  T* end() { return end_; }

  // The stack is not full. The caller fills the item in.
  T& Push() { return *end_++; }
  // The item is good until the next Push.
  T& Pop() { return *--end_; }
  void Clear() { end_ = items_.get(); }

  // Makes room for more items, but for no more than `most` in all.
  void Grow(size_t most = ~size_t{0}) {
    const size_t capacity = std::min(std::max<size_t>(4, 2 * size()), most);
    auto items = std::make_unique<T[]>(capacity);  // NOLINT(*-avoid-c-arrays)
    end_ = std::copy(begin(), end(), items.get());
    limit_ = items.get() + capacity;
    items_ = std::move(items);
  }

 private:
  std::unique_ptr<T[]> items_;  // NOLINT(*-avoid-c-arrays)
  T* end_ = nullptr;
  T* limit_ = nullptr;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_STACK_H_
