#include "stowage/tests/fake_driver/violations.h"

#include <cstddef>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace stowage::fake {
namespace {

constexpr size_t kMostKept = 10;

constinit std::mutex mutex;

std::vector<std::string>& Violations() {
  static auto* const violations = new std::vector<std::string>;
  return *violations;
}

}  // namespace

void RecordViolation(std::string description) {
  const std::lock_guard lock(mutex);
  if (Violations().size() < kMostKept) {
    Violations().push_back(std::move(description));
  }
}

std::vector<std::string> TakeViolations() {
  const std::lock_guard lock(mutex);
  return std::exchange(Violations(), {});
}

}  // namespace stowage::fake
