// One thread of a runtime that embeds Stowage, keeps its rules, and relies on
// all that they promise. It adds no ordering of its own that they do not ask
// for, and kernels check every buffer's bytes against a shadow of them.

#ifndef STOWAGE_TESTS_MODEL_EMBEDDER_H_
#define STOWAGE_TESTS_MODEL_EMBEDDER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/model/pool_model.h"
#include "stowage/tests/model/program.h"
#include "stowage/tests/support/recorded_event.h"
#include "stowage/tests/support/test_stream.h"

namespace stowage::model {

using EventPtr = std::shared_ptr<const test::RecordedEvent>;
struct Buffer;
struct Graph;
using BufferPtr = std::shared_ptr<Buffer>;

// One stream, for as long as it exists, and the storage that it has now.
struct Queue {
  struct Kept {
    Binding binding;
    BufferPtr buffer;
    // The queue's counts of the same names when it was made.
    uint64_t bindings;
    uint64_t flushes;
    uint64_t compactions;
  };

  test::StreamRef stream;
  // Null for a default stream.
  std::unique_ptr<test::TestStream> owned;
  std::unique_ptr<CudaStorage> storage;
  // The stream has been destroyed, or its thread has exited.
  bool gone = false;
  bool capturing = false;
  std::vector<Kept> kept;
  // No fewer than the storage has had.
  uint64_t bindings = 0;
  uint64_t flushes = 0;
  // Exactly as many as have succeeded.
  uint64_t compactions = 0;
  struct {
    // Past a ring's worth of frees, any of them may have been released.
    void Add(uint64_t size) {
      bytes = ++frees > kBindingRingSize ? 0 : bytes + size;
    }
    uint64_t frees = 0;
    uint64_t bytes = 0;
  } unflushed;
};
using QueuePtr = std::shared_ptr<Queue>;

// The shadow of a SleepGroup, which its buffers and graphs may outlive.
struct Group {
  std::unique_ptr<SleepGroup> group;
  bool asleep = false;
  // What its sleep took off the pool's held bytes.
  uint64_t given_back = 0;
  // The graphs that were captured with one of its buffers.
  std::vector<std::weak_ptr<Graph>> graphs;
};
using GroupPtr = std::shared_ptr<Group>;

// The shadow of a buffer.
struct Buffer {
  QueuePtr owner;
  uint64_t size = 0;
  // A handle, or else a pointer.
  std::optional<StorageHandle> handle;
  CUdeviceptr pointer = 0;
  // Its pattern, once all work launched on it has run; 0 if it has none.
  uint64_t seed = 0;
  // How many of its last bytes have come since, and so have no pattern.
  uint64_t grown = 0;
  // Something that the library does not order may read it at any time.
  bool read_only = false;
  // If it was allocated in a capture: only that graph gives it contents.
  std::shared_ptr<Graph> maker;
  // Of a pointer: behind its last write, and the streams recorded for it.
  EventPtr written;
  std::vector<QueuePtr> recorded;

  // How it was placed.
  uint64_t max_size = 0;
  GroupPtr group;
  bool shareable = false;
  // Owns an imported handle.
  std::optional<UniqueBuffer> imported;
  // Of a handle that may never move: 0 until it is next resolved.
  std::optional<CUdeviceptr> fixed_address;
  // A write to one of its guards has been planted.
  bool overrun = false;

  int device() const { return owner->stream.device; }
  bool asleep() const { return group != nullptr && group->asleep; }
};

// Graphs that may not run at once.
struct Series {
  std::shared_ptr<GraphGroup> group;
  EventPtr last_replay;
};

struct Graph {
  std::unique_ptr<test::TestGraph> graph;
  int device = 0;
  // The one that began the capture comes first. Empty once that has ended.
  std::vector<QueuePtr> queues;
  bool ruined = false;
  // What a replay must run behind.
  std::vector<EventPtr> prerequisites;
  std::shared_ptr<Series> series;
  // Those of its buffers, and whether one has discarded what the graph checks.
  std::vector<GroupPtr> groups;
  bool lost_its_inputs = false;
};

// What the threads share.
struct Machine {
  std::vector<std::shared_ptr<CudaDevice>> devices;
  std::deque<PoolModel> pools;
  bool has_threads = false;
  bool checked = false;
  // For each device, a part of each report that its next check must give.
  std::deque<std::vector<std::string>> planted;
  std::mutex mutex;
  std::vector<BufferPtr> handed_over;
};

// Each method fails the running test if the library misbehaves. Only the thread
// that made an embedder may call it.
class Embedder {
 public:
  explicit Embedder(Machine& machine);
  // Destroys the storages and streams.
  ~Embedder();

  void Apply(const Operation& operation);
  void EndCapture();
  // Checks and frees every buffer, the handed-over ones too, and destroys every
  // graph. Other threads may be doing the same, but nothing else.
  void FreeEverything();

 private:
  // How a kernel gets a handle's address, and whether a flush follows.
  enum class Way { kGet, kArguments, kBinding, kLaunchHelper };
  struct Access {
    bool writes = false;
    Way way = Way::kArguments;
    bool flushes = false;
    // Of a check, in sixteenths of the buffer.
    uint64_t drop_front = 0;
    uint64_t drop_back = 0;
  };
  // The queues that are not on explicit streams. No operation names the last.
  static constexpr int kLegacy = kStreams - 2;
  static constexpr int kPerThread = kStreams - 1;
  static constexpr int kGuest = kStreams;

  // In embedder.cc.
  BufferPtr Pick(uint8_t pick) const;
  template <typename Wanted>
  BufferPtr PickAmong(uint8_t pick, Wanted wanted) const {
    std::vector<BufferPtr> some;
    std::copy_if(buffers_.rbegin(), buffers_.rend(), std::back_inserter(some),
                 [&](const BufferPtr& buffer) { return wanted(*buffer); });
    return some.empty() ? nullptr : some[pick % some.size()];
  }
  bool IsMine(const QueuePtr& queue) const;
  // `wanted` has the size and the placement.
  void Allocate(const QueuePtr& queue, Buffer wanted, bool as_handle,
                uint8_t manner);
  bool Use(const QueuePtr& queue, Buffer& buffer, const Access& access);
  void Free(const QueuePtr& queue, const BufferPtr& buffer, uint32_t manner);
  void Forget(const BufferPtr& buffer);
  void OpenQueue(int index, int device);
  void ReplaceStream(int index, int device);
  void OnOtherThread(const BufferPtr& buffer, uint32_t manner);
  void SetHandler(int device, bool frees);
  void HandOver(uint8_t pick);
  bool TakeOver();

  // In embedder_handles.cc.
  bool UseHandle(Queue& queue, Buffer& buffer, const Access& access);
  void Launch(Queue& queue, Buffer& buffer, CUdeviceptr address,
              const Access& access);
  bool Resolved(const Queue& queue, const absl::Status& status) const;
  void Dealloc(Queue& through, Buffer& buffer);
  void Flush(Queue& queue);
  void Resolve(Queue& queue, const BufferPtr& buffer);
  void LaunchLate(Queue& queue, uint8_t pick, bool writes);
  void Churn(Queue& queue, uint32_t manner);
  void Misuse(Queue& queue, const BufferPtr& buffer, uint32_t manner);
  void OpenStorage(Queue& queue, uint64_t alignment);
  void CloseStorage(const QueuePtr& queue);

  // In embedder_pointers.cc.
  bool UsePointer(const QueuePtr& queue, Buffer& buffer, Access access,
                  bool about_to_free);
  bool MayPass(const Queue& queue, const Buffer& buffer) const;
  void FreePointer(const QueuePtr& queue, Buffer& buffer);
  EventPtr SealPointers(const QueuePtr& queue);

  // In embedder_graphs.cc.
  bool MayLaunch(const Queue& queue) const;
  bool MayLaunchOn(const Queue& queue, const Buffer& buffer) const;
  void BeginCapture(const QueuePtr& queue, uint32_t manner);
  bool MayCapture(const QueuePtr& queue) const;
  void AddToCapture(const QueuePtr& queue);
  void ForkCapture(const QueuePtr& queue);
  void RuinCapture();
  void NoteCaptured(Buffer& buffer);
  void Replay(const QueuePtr& queue, uint8_t pick);
  void DestroyGraph(uint8_t pick);

  // In embedder_reshaping.cc.
  void Compact(Queue& queue);
  void KeepInPlace(uint8_t pick);
  void AllocatePlaced(const QueuePtr& queue, const Operation& operation);
  void Resize(uint8_t pick, uint32_t manner);
  const GroupPtr& GroupOf(int device);
  void Sleep(int device, uint32_t manner);
  void Discard(Group& group);
  void Wake(int device);

  // In embedder_sharing.cc.
  void Import(const QueuePtr& queue, uint8_t pick, uint32_t manner);

  // In embedder_stray_writes.cc.
  void StrayWrite(const QueuePtr& queue, uint8_t pick, uint32_t manner);
  void Overrun(Buffer& buffer, uint32_t manner);
  void WriteAfterFree(Queue& queue, uint32_t manner);
  void CheckWrites(int device);

  Machine& machine_;
  std::array<QueuePtr, kStreams + 1> queues_;
  // Oldest first.
  std::vector<BufferPtr> buffers_;
  std::vector<std::shared_ptr<Graph>> graphs_;
  std::shared_ptr<Graph> capture_;
  // The graph whose outputs are being checked.
  const Graph* replayed_ = nullptr;
  std::shared_ptr<Series> grouped_;
  // By device.
  std::array<GroupPtr, fake::kDeviceCount> groups_;
  // The out-of-memory handler leaves this one alone.
  const Buffer* resizing_ = nullptr;
  StorageId last_freed_;
  uint64_t last_seed_;
  // For the next operation.
  std::optional<uint32_t> failure_;
};

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_EMBEDDER_H_
