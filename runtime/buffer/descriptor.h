#ifndef STOWAGE_RUNTIME_BUFFER_DESCRIPTOR_H_
#define STOWAGE_RUNTIME_BUFFER_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace stowage {

// Owns a file descriptor, or none: -1.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  // The caller must close it.
  [[nodiscard]] int Release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_DESCRIPTOR_H_
