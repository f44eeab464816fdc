// The one loop that plays events to an allocator, for replay and benchmarks.

#ifndef STOWAGE_TOOLS_TRACE_PLAYER_H_
#define STOWAGE_TOOLS_TRACE_PLAYER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stowage/runtime/compute_storage.h"
#include "stowage/runtime/error.h"
#include "stowage/tools/trace.h"

namespace stowage {

// Holds the buffers of one trace, by slot. Serves one thread.
class TracePlayer {
 public:
  virtual ~TracePlayer() = default;

  // Stops at the first event that fails.
  virtual absl::Status Play(absl::Span<const TraceEvent> events) = 0;

  // How many events have succeeded, over all calls.
  virtual uint64_t played() const = 0;

  // The address of the buffer that `allocation` made, which must be live.
  virtual absl::StatusOr<uint64_t> Address(const TraceEvent& allocation) = 0;

  // The host memory that the player itself takes.
  virtual uint64_t table_bytes() const = 0;
};

// `Calls` says how to call an allocator; HandleCalls below is an example. They
// are inlined into the loop, so a virtual call is paid once for all `events`.
template <typename Calls>
class TracePlayerFor final : public TracePlayer {
 public:
  TracePlayerFor(Calls calls, uint32_t slots)
      : calls_(std::move(calls)), buffers_(slots) {}

  absl::Status Play(absl::Span<const TraceEvent> events) override {
    // A caller has its handle at hand when it frees, so cache misses in the
    // table are no cost of the allocator's.
    constexpr size_t kLookAhead = 16;
    const Calls calls = calls_;
    Buffer* const buffers = buffers_.data();
    for (size_t i = 1; i < std::min(kLookAhead, events.size()); ++i) {
      __builtin_prefetch(&buffers[events[i].slot]);
    }
    for (size_t i = 0; i < events.size(); ++i) {
      if (i + kLookAhead < events.size()) {
        __builtin_prefetch(&buffers[events[i + kLookAhead].slot]);
      }
      const TraceEvent& event = events[i];
      Buffer& buffer = buffers[event.slot];
      absl::Status status =
          event.is_free ? calls.Free(event.stream, buffer)
                        : calls.Allocate(event.stream, event.size, buffer);
      if (!status.ok()) [[unlikely]] {
        played_ += i;
        return status;
      }
    }
    played_ += events.size();
    return absl::OkStatus();
  }

  uint64_t played() const override { return played_; }

  absl::StatusOr<uint64_t> Address(const TraceEvent& allocation) override {
    return calls_.Address(allocation, buffers_[allocation.slot]);
  }

  uint64_t table_bytes() const override {
    return buffers_.size() * sizeof(Buffer);
  }

 private:
  using Buffer = typename Calls::Buffer;

  const Calls calls_;
  std::vector<Buffer> buffers_;
  uint64_t played_ = 0;
};

// Makes the compiler work out what a kernel launch would read.
inline void UseResource(const StorageResource& resource) {
  asm volatile("" ::"r"(resource.pointer), "r"(resource.binding.slot),
               "r"(resource.binding.generation));
}

// The handle interface as an embedder calls it: Alloc and Get for an
// allocation, Dealloc and Flush for a free, with every status checked.
template <typename Storage>
struct HandleCalls {
  using Buffer = StorageId;

  [[gnu::always_inline]] absl::Status Allocate(uint32_t stream, uint64_t size,
                                               StorageId& id) const {
    Storage& storage = *storages[stream];
    STOWAGE_ASSIGN_OR_RETURN(const StorageHandle handle, storage.Alloc(size));
    id = handle.id;
    STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource,
                             storage.Get(handle));
    UseResource(resource);
    return absl::OkStatus();
  }

  [[gnu::always_inline]] absl::Status Free(uint32_t stream,
                                           StorageId id) const {
    Storage& storage = *storages[stream];
    STOWAGE_RETURN_IF_ERROR(storage.Dealloc(id));
    return storage.Flush();
  }

  absl::StatusOr<uint64_t> Address(const TraceEvent& allocation,
                                   StorageId id) const {
    STOWAGE_ASSIGN_OR_RETURN(
        const StorageResource resource,
        storages[allocation.stream]->Get({.id = id, .size = allocation.size}));
    return resource.pointer;
  }

  // One for each stream.
  const std::unique_ptr<Storage>* storages;
};

template <typename Storage>
using Storages = std::vector<std::unique_ptr<Storage>>;

// `storages`, one for each stream, must outlive the player.
template <typename Storage>
std::unique_ptr<TracePlayer> NewHandlePlayer(const Storages<Storage>& storages,
                                             uint32_t slots) {
  return std::make_unique<TracePlayerFor<HandleCalls<Storage>>>(
      HandleCalls<Storage>{storages.data()}, slots);
}

}  // namespace stowage

#endif  // STOWAGE_TOOLS_TRACE_PLAYER_H_
