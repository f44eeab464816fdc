#include "stowage/examples/jit/host_backend.h"

#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "stowage/runtime/error.h"
#include "stowage/runtime/system_storage.h"

namespace stowage::jit {
namespace {

class HostBackend final : public Backend {
 public:
  explicit HostBackend(std::unique_ptr<SystemStorage> storage)
      : storage_(std::move(storage)) {}

  std::string Describe() const override {
    return "system storage, with interpreted kernels and no graphs";
  }
  ComputeStorage& storage() override { return *storage_; }
  MemoryPool& pool() override { return storage_->pool(); }

  absl::Status Write(const StorageHandle& to, const float* data) override {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource, storage_->Get(to));
    std::memcpy(resource.as<void>(), data, resource.size);
    return absl::OkStatus();
  }

  absl::Status Read(const StorageHandle& from, float* data) override {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource,
                             storage_->Get(from));
    std::memcpy(data, resource.as<void>(), resource.size);
    return absl::OkStatus();
  }

  absl::Status Run(const KernelCall& call) override {
    std::vector<HostInput> inputs;
    for (const auto& [handle, strides] : call.inputs) {
      STOWAGE_ASSIGN_OR_RETURN(const StorageResource in, storage_->Get(handle));
      inputs.push_back({in.as<float>(), strides});
    }
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource out,
                             storage_->Get(call.out));
    Interpret(call.expression, out.as<float>(), call.extent, inputs,
              call.scalars);
    return storage_->Flush();
  }

  absl::Status Synchronize() override { return absl::OkStatus(); }
  absl::StatusOr<Work> Capture(Work work) override { return work; }

 private:
  const std::unique_ptr<SystemStorage> storage_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateHostBackend() {
  STOWAGE_ASSIGN_OR_RETURN(auto storage, SystemStorage::Create());
  return std::make_unique<HostBackend>(std::move(storage));
}

}  // namespace stowage::jit
