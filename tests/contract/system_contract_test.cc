#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/contract/storage_contract.h"

namespace stowage::test {
namespace {

class SystemBackend : public HostBackend {
 public:
  static absl::StatusOr<std::unique_ptr<Backend>> Create(uint64_t alignment) {
    auto backend = std::make_unique<SystemBackend>();
    STOWAGE_ASSIGN_OR_RETURN(backend->first_, SystemStorage::Create(alignment));
    return backend;
  }

  absl::StatusOr<std::unique_ptr<ComputeStorage>> NewStorage() override {
    return first_->CreateSibling();
  }
  MemoryPool& pool() override { return first_->pool(); }

 private:
  std::unique_ptr<SystemStorage> first_;
};

INSTANTIATE_TEST_SUITE_P(System, StorageContract,
                         ::testing::Values(SystemBackend::Create));

}  // namespace
}  // namespace stowage::test
