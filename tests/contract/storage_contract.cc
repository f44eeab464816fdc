#include "stowage/tests/contract/storage_contract.h"

#include <cstdint>
#include <cstring>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/tests/fake_driver/pattern.h"

namespace stowage::test {

void HostBackend::Fill(const StorageResource& resource, uint64_t seed) {
  const uint64_t start = fake::PatternStart(seed) + resource.offset;
  auto* const bytes = resource.as<uint8_t>();
  for (uint64_t i = 0, size = resource.size; i < size; ++i) {
    bytes[i] = fake::PatternByte(start + i);
  }
}

void HostBackend::Copy(const StorageResource& to, const StorageResource& from) {
  std::memcpy(to.as<void>(), from.as<void>(), from.size);
}

uint64_t HostBackend::CountWrong(const StorageResource& resource,
                                 uint64_t seed) {
  const uint64_t start = fake::PatternStart(seed) + resource.offset;
  const auto* const bytes = resource.as<uint8_t>();
  uint64_t wrong = 0;
  for (uint64_t i = 0; i < resource.size; ++i) {
    wrong += bytes[i] != fake::PatternByte(start + i) ? 1 : 0;
  }
  return wrong;
}

void StorageContract::SetUp() {
  auto backend = GetParam()(/*alignment=*/256);
  if (KindOf(backend.status()) == ErrorKind::kUnavailable) {
    GTEST_SKIP() << backend.status().message();
  }
  ASSERT_OK_AND_ASSIGN(backend_, std::move(backend));
  ASSERT_OK_AND_ASSIGN(storage_, backend_->NewStorage());
}

StorageHandle StorageContract::NewFilled(uint64_t size) {
  const absl::StatusOr<StorageHandle> handle = storage().Alloc(size);
  EXPECT_OK(handle);
  if (handle.ok()) Fill(*handle);
  return handle.value_or(StorageHandle{});
}

void StorageContract::Fill(const StorageHandle& handle) {
  ASSERT_OK_AND_ASSIGN(const StorageResource resource, storage().Get(handle));
  backend().Fill(resource, handle.id.value);
}

uint64_t StorageContract::WrongBytes(const StorageHandle& handle) {
  const absl::StatusOr<StorageResource> resource = storage().Get(handle);
  EXPECT_OK(resource);
  return resource.ok() ? backend().CountWrong(*resource, handle.id.value)
                       : handle.size;
}

void StorageContract::Release(const StorageHandle& handle) {
  EXPECT_OK(storage().Dealloc(handle.id));
  EXPECT_OK(storage().Flush());
}

}  // namespace stowage::test
