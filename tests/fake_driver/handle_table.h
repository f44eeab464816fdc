#ifndef STOWAGE_TESTS_FAKE_DRIVER_HANDLE_TABLE_H_
#define STOWAGE_TESTS_FAKE_DRIVER_HANDLE_TABLE_H_

#include <bit>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "stowage/tests/fake_driver/violations.h"

namespace stowage::fake {

// The driver's objects of one kind, by handle. Looking up a handle that is not
// alive is a violation.
template <typename Handle, typename Object>
class HandleTable {
 public:
  // With `reuses_handles`, a new object gets the handle last given up.
  explicit HandleTable(const char* kind, bool reuses_handles = false)
      : kind_(kind), reuses_handles_(reuses_handles) {}

  Handle Add(std::shared_ptr<Object> object) {
    if (spare_.empty()) spare_.push_back(newest_ += kSpacing);
    const uint64_t key = spare_.back();
    spare_.pop_back();
    objects_.emplace(key, std::move(object));
    return std::bit_cast<Handle>(key);
  }

  std::shared_ptr<Object> Find(Handle handle) const {
    const auto key = std::bit_cast<uint64_t>(handle);
    const auto found = objects_.find(key);
    if (found != objects_.end()) return found->second;
    RecordViolation(absl::StrCat("a call on ", kind_, " 0x", absl::Hex(key),
                                 ", which was destroyed or never created"));
    return nullptr;
  }

  std::shared_ptr<Object> Remove(Handle handle) {
    std::shared_ptr<Object> object = Find(handle);
    if (object != nullptr) {
      objects_.erase(std::bit_cast<uint64_t>(handle));
      if (reuses_handles_) spare_.push_back(std::bit_cast<uint64_t>(handle));
    }
    return object;
  }

  // Pairs of a key and an object, in the same order on every run.
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  // Handles look like aligned pointers, and never like a default stream's.
  static constexpr uint64_t kSpacing = 64;

  const char* const kind_;
  const bool reuses_handles_;
  uint64_t newest_ = 0x10000;
  std::vector<uint64_t> spare_;
  absl::btree_map<uint64_t, std::shared_ptr<Object>> objects_;
};

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_HANDLE_TABLE_H_
