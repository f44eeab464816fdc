#include "stowage/examples/jit/cuda_backend.h"

#include <cuda.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/cuda_backend/kernel_argument.h"
#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/examples/jit/nvrtc.h"
#include "stowage/runtime/error.h"

// Calls cu<name>, and gives its result as a status.
#define CUDA_CALL(name, ...) \
  CudaStatus(driver_, driver_.name(__VA_ARGS__), "cu" #name)

namespace stowage::jit {
namespace {

constexpr unsigned kBlockThreads = 128;

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::shared_ptr<CudaDevice> device)
      : device_(std::move(device)),
        driver_(device_->context().driver()),
        current_(device_->context()) {}

  ~CudaBackend() override {
    if (stream_ == nullptr) return;
    driver_.StreamSynchronize(stream_);
    for (CUmodule module : modules_) driver_.ModuleUnload(module);
    storage_.reset();  // Its stream must outlive it.
    driver_.StreamDestroy(stream_);
  }

  absl::Status Initialize() {
    STOWAGE_RETURN_IF_ERROR(current_.status());
    CUdevice gpu = 0;
    int major = 0;
    int minor = 0;
    STOWAGE_RETURN_IF_ERROR(CUDA_CALL(CtxGetDevice, &gpu));
    STOWAGE_RETURN_IF_ERROR(CUDA_CALL(DeviceGetName, name_, sizeof name_, gpu));
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(DeviceGetAttribute, &major,
                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu));
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(DeviceGetAttribute, &minor,
                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu));
    architecture_ = major * 10 + minor;
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(StreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
    STOWAGE_ASSIGN_OR_RETURN(storage_, CudaStorage::Create(device_, stream_));
    return absl::OkStatus();
  }

  std::string Describe() const override {
    const bool fallback =
        device_->backing() == CudaDevice::Backing::kDriverPool;
    return absl::StrCat(
        name_, ", with ",
        fallback ? "the driver's stream-ordered pool" : "Stowage's pool");
  }
  ComputeStorage& storage() override { return *storage_; }
  MemoryPool& pool() override { return storage_->pool(); }

  absl::Status Write(const StorageHandle& to, const float* data) override {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource, storage_->Get(to));
    STOWAGE_RETURN_IF_ERROR(CUDA_CALL(MemcpyHtoDAsync, resource.pointer, data,
                                      resource.size, stream_));
    return Synchronize();
  }

  absl::Status Read(const StorageHandle& from, float* data) override {
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource,
                             storage_->Get(from));
    STOWAGE_RETURN_IF_ERROR(CUDA_CALL(MemcpyDtoHAsync, data, resource.pointer,
                                      resource.size, stream_));
    return Synchronize();
  }

  absl::Status Run(const KernelCall& call) override {
    STOWAGE_ASSIGN_OR_RETURN(CUfunction kernel, FindOrCompile(call.expression));
    std::vector<KernelArgument> arguments;
    arguments.reserve(2 + 2 * call.inputs.size() + call.scalars.size());
    arguments.emplace_back(call.out);
    arguments.push_back(KernelArgument::Bytes(&call.extent));
    for (const auto& [handle, strides] : call.inputs) {
      arguments.emplace_back(handle);
      arguments.push_back(KernelArgument::Bytes(&strides));
    }
    for (const float scalar : call.scalars) arguments.emplace_back(scalar);

    const unsigned threads = call.extent.row * call.extent.col;
    const unsigned blocks = (threads + kBlockThreads - 1) / kBlockThreads;
    return Launch(*storage_, kernel,
                  {.grid = {blocks}, .block = {kBlockThreads}}, arguments);
  }

  absl::Status Synchronize() override {
    return CUDA_CALL(StreamSynchronize, stream_);
  }

  // Stowage is not told of the capture. It notices, and keeps the memory that
  // `work` allocates and frees for the graph until the graph is destroyed.
  absl::StatusOr<Work> Capture(Work work) override {
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(StreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    absl::Status status = work();
    CUgraph graph = nullptr;
    status.Update(CUDA_CALL(StreamEndCapture, stream_, &graph));
    const absl::Cleanup destroy_graph = [&] {
      if (graph != nullptr) driver_.GraphDestroy(graph);
    };
    STOWAGE_RETURN_IF_ERROR(status);

    CUgraphExec instance = nullptr;
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(GraphInstantiateWithFlags, &instance, graph, 0));
    const std::shared_ptr<CUgraphExec_st> executable(instance,
                                                     driver_.GraphExecDestroy);
    return [this, executable] {
      return CUDA_CALL(GraphLaunch, executable.get(), stream_);
    };
  }

 private:
  absl::StatusOr<CUfunction> FindOrCompile(const Expression& expression) {
    if (const auto found = kernels_.find(expression); found != kernels_.end()) {
      return found->second;
    }
    STOWAGE_ASSIGN_OR_RETURN(
        const std::string cubin,
        CompileToCubin(CudaSource(expression), architecture_));
    CUmodule module = nullptr;
    STOWAGE_RETURN_IF_ERROR(CUDA_CALL(ModuleLoadData, &module, cubin.data()));
    modules_.push_back(module);
    CUfunction kernel = nullptr;
    STOWAGE_RETURN_IF_ERROR(
        CUDA_CALL(ModuleGetFunction, &kernel, module, kKernelName));
    return kernels_[expression] = kernel;
  }

  const std::shared_ptr<CudaDevice> device_;
  const Driver& driver_;
  const ScopedContext current_;  // For this file's own driver calls.
  char name_[256] = {};
  int architecture_ = 0;
  CUstream stream_ = nullptr;
  std::unique_ptr<CudaStorage> storage_;
  std::vector<CUmodule> modules_;
  absl::flat_hash_map<Expression, CUfunction> kernels_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(
    CudaDevice::Backing backing) {
  STOWAGE_ASSIGN_OR_RETURN(auto device, CudaDevice::Create(0, backing));
  auto backend = std::make_unique<CudaBackend>(std::move(device));
  STOWAGE_RETURN_IF_ERROR(backend->Initialize());
  return backend;
}

}  // namespace stowage::jit
