#ifndef STOWAGE_TESTS_TRACKING_SYSTEM_POOL_H_
#define STOWAGE_TESTS_TRACKING_SYSTEM_POOL_H_

#include <cstdint>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>

#include "gtest/gtest.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/support/byte_units.h"     // IWYU pragma: export
#include "stowage/tests/support/status_macros.h"  // IWYU pragma: export

namespace stowage::test {

class SystemPoolTest : public ::testing::Test {
 protected:
  MemoryPool& pool() { return storage_->pool(); }
  StorageHandle New(uint64_t size) { return storage_->Alloc(size).value(); }
  uint64_t AddressOf(const StorageHandle& handle) {
    return storage_->Get(handle).value().pointer;
  }
  void Delete(const StorageHandle& handle) {
    EXPECT_OK(storage_->Dealloc(handle.id));
    EXPECT_OK(storage_->Flush());
  }

  std::unique_ptr<SystemStorage> storage_ = SystemStorage::Create().value();
};

// A path that no other test uses.
inline std::string ScratchPath(const std::string& suffix = ".csv") {
  return ::testing::TempDir() +
         ::testing::UnitTest::GetInstance()->current_test_info()->name() +
         suffix;
}

inline std::string ContentsOf(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_TRACKING_SYSTEM_POOL_H_
