// A paged KV cache on two streams. One decodes; the other spills the pages of
// idle sequences to pinned memory, and brings them back. There is no event
// here: using a handle on a storage orders that storage's stream.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <iostream>
#include <vector>

#include "stowage/cuda_backend/pinned_storage.h"
#include "stowage/examples/example.h"
#include "stowage/runtime/error.h"

namespace {

using example::Lane;
using stowage::Buffer;
using stowage::StorageHandle;

constexpr uint64_t kTokenBytes = 128 << 10;
constexpr uint64_t kPageTokens = 16;
constexpr uint64_t kPageBytes = kPageTokens * kTokenBytes;
constexpr size_t kMostPagesOnDevice = 12;

// Stands in for a token's keys and values.
uint8_t ValueOf(size_t sequence, uint64_t token) {
  return 37 * sequence + token;
}

class KvCache {
 public:
  KvCache(Lane& decode, Lane& transfer, stowage::PinnedStorage& host,
          size_t sequences)
      : decode_(decode),
        transfer_(transfer),
        host_(host),
        sequences_(sequences) {}

  absl::Status Append(size_t index) {
    Sequence& sequence = sequences_[index];
    STOWAGE_RETURN_IF_ERROR(Restore(sequence));
    const uint64_t place = sequence.tokens % kPageTokens;
    if (place == 0) STOWAGE_RETURN_IF_ERROR(AddPage(sequence));
    STOWAGE_ASSIGN_OR_RETURN(
        const StorageHandle token,
        sequence.pages.back().Slice(place * kTokenBytes, kTokenBytes));
    return decode_.Fill(token, ValueOf(index, sequence.tokens++));
  }

  absl::Status Verify(size_t index) {
    Sequence& sequence = sequences_[index];
    STOWAGE_RETURN_IF_ERROR(Restore(sequence));
    for (uint64_t i = 0; i < sequence.tokens; ++i) {
      STOWAGE_ASSIGN_OR_RETURN(const StorageHandle token,
                               sequence.pages[i / kPageTokens].Slice(
                                   i % kPageTokens * kTokenBytes, kTokenBytes));
      STOWAGE_RETURN_IF_ERROR(decode_.Expect(token, ValueOf(index, i)));
    }
    return absl::OkStatus();
  }

  uint64_t spilled_pages() const { return spilled_pages_; }

 private:
  // Its pages are all on the device, or all spilled.
  struct Sequence {
    std::vector<StorageHandle> pages;
    std::vector<Buffer> spilled;
    uint64_t tokens = 0;
  };

  absl::Status AddPage(Sequence& sequence) {
    if (pages_on_device_ == kMostPagesOnDevice) {
      STOWAGE_RETURN_IF_ERROR(Spill(*by_last_use_.front()));
      by_last_use_.pop_front();
    }
    STOWAGE_ASSIGN_OR_RETURN(sequence.pages.emplace_back(),
                             decode_.storage().Alloc(kPageBytes));
    ++pages_on_device_;
    return absl::OkStatus();
  }

  absl::Status Spill(Sequence& sequence) {
    for (const StorageHandle& page : sequence.pages) {
      STOWAGE_ASSIGN_OR_RETURN(const Buffer copy,
                               host_.AllocBuffer(kPageBytes));
      // Waits, on the GPU, for the decoding that wrote the page.
      STOWAGE_ASSIGN_OR_RETURN(const Buffer view,
                               transfer_.storage().View(page));
      STOWAGE_RETURN_IF_ERROR(transfer_.copier().Copy(copy, view));
      // The memory is used again only behind the copy.
      STOWAGE_RETURN_IF_ERROR(decode_.storage().Dealloc(page.id));
      sequence.spilled.push_back(copy);
    }
    pages_on_device_ -= sequence.pages.size();
    spilled_pages_ += sequence.pages.size();
    sequence.pages.clear();
    STOWAGE_RETURN_IF_ERROR(transfer_.storage().Flush());
    return decode_.storage().Flush();
  }

  // Decoding waits for a page's copy when it next uses that page.
  absl::Status Restore(Sequence& sequence) {
    std::erase(by_last_use_, &sequence);
    by_last_use_.push_back(&sequence);
    for (const Buffer& copy : sequence.spilled) {
      STOWAGE_RETURN_IF_ERROR(AddPage(sequence));
      STOWAGE_ASSIGN_OR_RETURN(const Buffer view,
                               transfer_.storage().View(sequence.pages.back()));
      STOWAGE_RETURN_IF_ERROR(transfer_.copier().Copy(view, copy));
    }
    sequence.spilled.clear();  // A copy keeps its ends for as long as it runs.
    return transfer_.storage().Flush();
  }

  Lane& decode_;
  Lane& transfer_;
  stowage::PinnedStorage& host_;
  std::vector<Sequence> sequences_;
  std::deque<Sequence*> by_last_use_;
  size_t pages_on_device_ = 0;
  uint64_t spilled_pages_ = 0;
};

absl::Status Run() {
  constexpr size_t kSequences = 8;
  constexpr int kTurns = 6;
  constexpr int kTokensInATurn = 10;
  STOWAGE_ASSIGN_OR_RETURN(const auto decode, Lane::Create());
  STOWAGE_ASSIGN_OR_RETURN(const auto transfer, Lane::Create());
  STOWAGE_ASSIGN_OR_RETURN(
      const auto host,
      stowage::PinnedStorage::Create(0, transfer->storage().stream()));
  stowage::MemoryPool& pool = decode->storage().pool();
  STOWAGE_RETURN_IF_ERROR(pool.SetLimit((kMostPagesOnDevice + 4) * kPageBytes));

  KvCache cache(*decode, *transfer, *host, kSequences);
  for (size_t turn = 0; turn < kTurns * kSequences; ++turn) {
    for (int token = 0; token < kTokensInATurn; ++token) {
      STOWAGE_RETURN_IF_ERROR(cache.Append(turn % kSequences));
    }
  }
  for (size_t sequence = 0; sequence < kSequences; ++sequence) {
    STOWAGE_RETURN_IF_ERROR(cache.Verify(sequence));
  }
  std::cout << "Every token is intact after " << cache.spilled_pages()
            << " pages were spilled.\n";
  return absl::OkStatus();
}

}  // namespace

int main() { return example::ExitStatus(Run()); }
