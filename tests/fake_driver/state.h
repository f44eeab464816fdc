// The fake driver's objects, shared by the files that implement its calls.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_STATE_H_
#define STOWAGE_TESTS_FAKE_DRIVER_STATE_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "stowage/cuda_backend/driver.h"
#include "stowage/tests/fake_driver/address_space.h"
#include "stowage/tests/fake_driver/callback_thread.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/fake_driver/handle_table.h"
#include "stowage/tests/fake_driver/kernel.h"
#include "stowage/tests/fake_driver/scheduler.h"

// Returns the result of `call` unless it is a success.
#define STOWAGE_FAKE_TRY(call)                                      \
  do {                                                              \
    if (const CUresult result_ = (call); result_ != CUDA_SUCCESS) { \
      return result_;                                               \
    }                                                               \
  } while (false)

namespace stowage::fake {

// The calls themselves. Each runs with State::mutex held.
namespace calls {
#define STOWAGE_DECLARE_CALL(name, version) \
  std::remove_pointer_t<PFN_cu##name##_v##version> name;
STOWAGE_DRIVER_SYMBOLS(STOWAGE_DECLARE_CALL)
#undef STOWAGE_DECLARE_CALL
}  // namespace calls

struct Capture;

// The nodes of a graph that the next one depends on, as indices.
using Frontier = std::vector<size_t>;

struct Stream {
  uint64_t id = 0;
  bool is_legacy = false;
  std::shared_ptr<Queue> queue;

  std::shared_ptr<Capture> capture;  // Null unless it is capturing.
  Frontier frontier;

  int device() const { return queue->device; }
};

struct Event {
  int device = 0;
  Point point;

  // Set, in place of `point`, if it was last recorded in a capture.
  std::shared_ptr<Capture> capture;
  Frontier frontier;
};

// A captured graph, or an executable made from one.
struct Graph {
  struct Node {
    Frontier after;
    Work work;
    CUevent external_wait = nullptr;
  };

  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_object_references;
  Point last_launch;
};

struct UserObject {
  CUhostFn destroy = nullptr;
  void* data = nullptr;
  uint64_t callers_references = 0;
  uint64_t graph_references = 0;
};

struct Kernel {
  int parameter_count = 0;
  KernelBody body = nullptr;
};

struct Module {
  int device = 0;
  std::map<std::string, CUfunction> functions;
};

struct Function {
  int device = 0;
  Kernel kernel;
};

// Trivially destructible, so that static destructors can still call the driver.
struct ThreadState {
  uint64_t id = 0;
  std::array<CUcontext, 16> contexts = {};
  size_t context_count = 0;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

struct State {
  State();

  std::mutex mutex;  // Guards all the rest.
  bool initialized = false;
  bool exiting = false;

  Scheduler scheduler{mutex};
  AddressSpace memory;
  std::array<Card, kDeviceCount> cards;

  HandleTable<CUstream, Stream> streams{"stream", /*reuses_handles=*/true};
  HandleTable<CUevent, Event> events{"event"};
  HandleTable<CUmemGenericAllocationHandle, Allocation> allocations{"memory"};
  HandleTable<CUmemoryPool, MemoryPool> pools{"memory pool"};
  HandleTable<CUgraph, Graph> graphs{"graph"};
  HandleTable<CUgraphExec, Graph> executables{"executable graph"};
  HandleTable<CUuserObject, UserObject> user_objects{"user object"};
  HandleTable<CUmodule, Module> modules{"module"};
  HandleTable<CUfunction, Function> functions{"function"};

  std::array<std::shared_ptr<Stream>, kDeviceCount> legacy_streams;
  // By thread id and device.
  std::map<std::pair<uint64_t, int>, std::shared_ptr<Stream>> thread_streams;
  std::vector<std::shared_ptr<Capture>> captures;  // Those under way.
  std::map<std::string, Kernel> kernels;

  CallbackThread callback_thread;
  bool destructors_deferred = false;
  std::vector<std::function<void()>> deferred_destructors;
};

State& state();
ThreadState& ThisThread();

// Records a violation and returns `result`.
CUresult Misuse(CUresult result, std::string description);

constexpr bool IsDevice(int device) {
  return device >= 0 && device < kDeviceCount;
}

// Applies the grants and revocations in `changes` to `access`.
CUresult ChangeAccess(absl::Span<const CUmemAccessDesc> changes,
                      DeviceMask& access);

CUcontext ContextOf(int device);
std::optional<int> DeviceOf(CUcontext context);

// The device of the calling thread's context.
CUresult CurrentDevice(int& device);

std::shared_ptr<Stream> NewStream(int device, bool syncs_with_legacy);

// Resolves a handle, which may be one of the default streams'.
CUresult FindStream(CUstream handle, std::shared_ptr<Stream>& stream);

// Queues `work`, or adds it to the graph if the stream is capturing.
CUresult Submit(const std::shared_ptr<Stream>& stream, Work work,
                Point after = {}, bool survives_fault = false);
CUresult Submit(CUstream handle, Work work);

// The error that a kernel's fault has left, if any.
CUresult StickyError();

// Blocks the host. Other calls may run meanwhile.
CUresult HostWait(const std::vector<Point>& points);

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_STATE_H_
