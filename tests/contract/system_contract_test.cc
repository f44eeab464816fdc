#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/contract/storage_contract.h"

namespace stowage::test {
namespace {

template <typename Kind>
class SiblingBackend : public HostBackend {
 public:
  explicit SiblingBackend(std::unique_ptr<Kind> first)
      : first_(std::move(first)) {}

  absl::StatusOr<std::unique_ptr<ComputeStorage>> NewStorage() override {
    return first_->CreateSibling();
  }
  MemoryPool& pool() override { return first_->pool(); }

 private:
  const std::unique_ptr<Kind> first_;
};

absl::StatusOr<std::unique_ptr<Backend>> InMemory(uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto first, SystemStorage::Create(alignment));
  return std::make_unique<SiblingBackend<SystemStorage>>(std::move(first));
}

absl::StatusOr<std::unique_ptr<Backend>> OnDisk(uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(
      auto first, DiskStorage::Create(::testing::TempDir(), alignment));
  return std::make_unique<SiblingBackend<DiskStorage>>(std::move(first));
}

INSTANTIATE_TEST_SUITE_P(System, StorageContract, ::testing::Values(InMemory));
INSTANTIATE_TEST_SUITE_P(Disk, StorageContract, ::testing::Values(OnDisk));

}  // namespace
}  // namespace stowage::test
