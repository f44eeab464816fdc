#include "stowage/examples/example.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "stowage/runtime/error.h"

namespace example {

using stowage::Buffer;

absl::StatusOr<std::unique_ptr<Lane>> Lane::Create() {
  STOWAGE_ASSIGN_OR_RETURN(const auto* context, stowage::Context::Get(0));
  const stowage::Driver& driver = context->driver();
  const stowage::ScopedContext scope(*context);
  STOWAGE_RETURN_IF_ERROR(scope.status());
  CUstream stream = nullptr;
  STOWAGE_RETURN_IF_ERROR(stowage::CudaStatus(
      driver, driver.StreamCreate(&stream, CU_STREAM_NON_BLOCKING),
      "cuStreamCreate"));
  std::unique_ptr<Lane> lane(new Lane(driver, stream));
  STOWAGE_ASSIGN_OR_RETURN(lane->storage_,
                           stowage::CudaStorage::Create(0, stream));
  STOWAGE_ASSIGN_OR_RETURN(lane->copier_, stowage::Copier::Create(0, stream));
  return lane;
}

Lane::~Lane() {
  // The stream must outlive both.
  copier_.reset();
  storage_.reset();
  driver_.StreamDestroy(stream_);
}

absl::Status Lane::Fill(const stowage::StorageHandle& handle, uint8_t value) {
  STOWAGE_ASSIGN_OR_RETURN(const Buffer view, storage_->View(handle));
  return copier_->Fill(view, value);
}

absl::Status Lane::Expect(const stowage::StorageHandle& handle, uint8_t value) {
  STOWAGE_ASSIGN_OR_RETURN(const Buffer view, storage_->View(handle));
  std::vector<uint8_t> bytes(handle.size);
  const Buffer host =
      Buffer::Unowned({reinterpret_cast<uint64_t>(bytes.data()), bytes.size()});
  STOWAGE_RETURN_IF_ERROR(copier_->Copy(host, view));
  return Require(
      std::ranges::all_of(bytes, [&](uint8_t byte) { return byte == value; }),
      "the bytes are not those that were written");
}

absl::Status Require(bool condition, const char* otherwise) {
  return condition ? absl::OkStatus() : absl::InternalError(otherwise);
}

int ExitStatus(const absl::Status& status) {
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << "\n";
  return EXIT_FAILURE;
}

}  // namespace example
