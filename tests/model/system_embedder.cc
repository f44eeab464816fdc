#include "stowage/tests/model/system_embedder.h"

#include <array>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <vector>

#include "gtest/gtest.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/host_pages.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/fake_driver/pattern.h"
#include "stowage/tests/model/pool_model.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::model {
namespace {

using enum Verb;
using test::kMiB;

constexpr size_t kMostBuffers = 400;
// These pages are real.
constexpr uint64_t kMostBytes = 64 * kMiB;
constexpr uint64_t kMostCardMib = 1024;

class SystemEmbedder {
 public:
  explicit SystemEmbedder(const Program& program)
      : first_(SystemStorage::Create(256 << program.schedule % 8).value()),
        pool_(first_->pool(), Memory::kSystem, SystemMemorySize(), true) {
    for (Sibling& sibling : siblings_) Reopen(sibling);
    EXPECT_OK(first_->pool().SetLimit(
        std::min<uint64_t>(program.card_mib, kMostCardMib) * kMiB));
  }

  void Apply(const Operation& operation) {
    const auto [verb, stream, pick, value] = operation;
    Sibling& sibling = siblings_[stream % kStreams];
    if (verb == kAlloc || verb == kMalloc) {
      Allocate(sibling, value % kMostBytes);
    } else if (verb == kFlush) {
      Flush(sibling);
    } else if (verb == kReopenStorage) {
      Reopen(sibling);
    } else if (verb == kTrim || verb == kCheckFigures || verb == kPreallocate ||
               (verb == kSetLimit && value > 0)) {
      uint64_t unflushed = 0;
      for (const Buffer& buffer : sibling.pending) unflushed += buffer.size();
      pool_.Apply(operation, unflushed);
    } else if (!sibling.live.empty()) {
      const auto buffer =
          sibling.live.end() - 1 - pick % std::ssize(sibling.live);
      if (verb == kCheck) Check(*buffer);
      if (verb != kFree) return;
      EXPECT_OK(sibling.storage->Dealloc(buffer->resource.binding.id));
      pool_.Freed(buffer->size());
      sibling.pending.push_back(*buffer);
      sibling.live.erase(buffer);
      if (value % 4 != 3) Flush(sibling);
    }
  }

  void Finish() {
    for (Sibling& sibling : siblings_) Reopen(sibling);
    pool_.ExpectEmpty([&](uint64_t size) {
      ASSERT_OK_AND_ASSIGN(const StorageHandle all, first_->Alloc(size));
      EXPECT_OK(first_->Dealloc(all.id));
      EXPECT_OK(first_->Flush());
    });
  }

 private:
  struct Buffer {
    StorageResource resource;
    uint64_t seed;

    uint64_t size() const { return resource.size; }
  };
  struct Sibling {
    std::unique_ptr<SystemStorage> storage;
    std::vector<Buffer> live;
    std::vector<Buffer> pending;
  };

  // Visits both ends of a buffer and the first byte of each page that it could
  // share with another through an alias. taken_ finds any other overlap.
  template <typename Visit>
  static void ForEachSample(const Buffer& buffer, Visit visit) {
    constexpr uint64_t kPage = 2 * kMiB;
    const auto sample = [&](uint64_t offset) {
      visit(buffer.resource.as<uint8_t>()[offset],
            fake::PatternByte(fake::PatternStart(buffer.seed) + offset));
    };
    for (uint64_t offset = 0; offset < buffer.size();
         offset += kPage - (buffer.resource.pointer + offset) % kPage) {
      sample(offset);
    }
    if (buffer.size() > 0) sample(buffer.size() - 1);
  }

  static void Check(const Buffer& buffer) {
    ForEachSample(buffer, [](uint8_t actual, uint8_t expected) {
      EXPECT_EQ(actual, expected) << "a wrong byte";
    });
  }

  void Allocate(Sibling& sibling, uint64_t size) {
    StorageHandle handle;
    if (sibling.live.size() >= kMostBuffers / kStreams ||
        !pool_.Allocate(size, [&]() -> absl::Status {
          STOWAGE_ASSIGN_OR_RETURN(handle, sibling.storage->Alloc(size));
          return absl::OkStatus();
        })) {
      return;
    }
    ASSERT_OK_AND_ASSIGN(const auto resource, sibling.storage->Get(handle));
    EXPECT_EQ(resource.pointer % sibling.storage->alignment(), 0);
    if (size > 0) {
      const auto above = taken_.lower_bound(resource.pointer + size);
      EXPECT_TRUE(above == taken_.begin() ||
                  std::prev(above)->second <= resource.pointer)
          << "two buffers overlap";
      taken_[resource.pointer] = resource.pointer + size;
    }
    sibling.live.push_back({resource, ++last_seed_});
    ForEachSample(sibling.live.back(),
                  [](uint8_t& byte, uint8_t value) { byte = value; });
  }

  void Retire(std::vector<Buffer>& buffers) {
    for (const Buffer& buffer : std::exchange(buffers, {})) {
      Check(buffer);
      taken_.erase(buffer.resource.pointer);
    }
  }

  void Flush(Sibling& sibling) {
    Retire(sibling.pending);
    EXPECT_OK(sibling.storage->Flush());
  }

  void Reopen(Sibling& sibling) {
    for (const Buffer& buffer : sibling.live) pool_.Freed(buffer.size());
    Retire(sibling.live);
    Retire(sibling.pending);
    sibling.storage = first_->CreateSibling().value();
  }

  const std::unique_ptr<SystemStorage> first_;
  PoolModel pool_;
  std::array<Sibling, kStreams> siblings_;
  // Begin and end of the live and pending buffers.
  std::map<uint64_t, uint64_t> taken_;
  uint64_t last_seed_ = 0;
};

}  // namespace

void RunOnSystemMemory(const Program& program) {
  SystemEmbedder embedder(program);
  for (const Operation& operation : program.operations) {
    embedder.Apply(operation);
  }
  embedder.Finish();
}

}  // namespace stowage::model
