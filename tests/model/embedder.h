// One thread of a runtime that embeds Stowage, keeps its rules, and relies on
// all that they promise. It adds no ordering of its own that they do not ask
// for, and kernels check every buffer's bytes against a shadow of them.

#ifndef STOWAGE_TESTS_MODEL_EMBEDDER_H_
#define STOWAGE_TESTS_MODEL_EMBEDDER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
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
    // The queue's `bindings` and `flushes` when it was made.
    uint64_t bindings;
    uint64_t flushes;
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

// The shadow of a buffer.
struct Buffer {
  QueuePtr owner;
  uint64_t size = 0;
  // A handle, or else a pointer.
  std::optional<StorageHandle> handle;
  CUdeviceptr pointer = 0;
  // Its pattern, once all work launched on it has run; 0 if it has none.
  uint64_t seed = 0;
  // Something that the library does not order may read it at any time.
  bool read_only = false;
  // If it was allocated in a capture: only that graph gives it contents.
  std::shared_ptr<Graph> maker;
  // Of a pointer: behind its last write, and the streams recorded for it.
  EventPtr written;
  std::vector<QueuePtr> recorded;

  int device() const { return owner->stream.device; }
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
};

// What the threads share.
struct Machine {
  std::vector<std::shared_ptr<CudaDevice>> devices;
  std::deque<PoolModel> pools;
  bool has_threads = false;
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
  void Allocate(const QueuePtr& queue, uint64_t size, bool as_handle,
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
  void Dealloc(Queue& through, const Buffer& buffer);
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
  void Replay(const QueuePtr& queue, uint8_t pick);
  void DestroyGraph(uint8_t pick);

  Machine& machine_;
  std::array<QueuePtr, kStreams + 1> queues_;
  // Oldest first.
  std::vector<BufferPtr> buffers_;
  std::vector<std::shared_ptr<Graph>> graphs_;
  std::shared_ptr<Graph> capture_;
  // The graph whose outputs are being checked.
  const Graph* replayed_ = nullptr;
  std::shared_ptr<Series> grouped_;
  StorageId last_freed_;
  uint64_t last_seed_;
  // For the next operation.
  std::optional<uint32_t> failure_;
};

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_EMBEDDER_H_
