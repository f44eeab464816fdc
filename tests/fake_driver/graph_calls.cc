// Graphs, their executables and user objects.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "stowage/tests/fake_driver/capture.h"
#include "stowage/tests/fake_driver/state.h"

namespace stowage::fake {
namespace {

void DestroyIfUnreferenced(CUuserObject handle, const UserObject& object) {
  if (object.callers_references + object.graph_references > 0) return;
  std::function<void()> destructor = [object] { object.destroy(object.data); };
  if (state().destructors_deferred) {
    state().deferred_destructors.push_back(std::move(destructor));
  } else {
    state().callback_thread.Post(std::move(destructor));
  }
  state().user_objects.Remove(handle);
}

// Any order that the edges allow, so that a race between branches shows.
std::vector<size_t> RandomOrder(const std::vector<Graph::Node>& nodes) {
  std::vector<std::vector<size_t>> followers(nodes.size());
  std::vector<size_t> unmet(nodes.size());
  std::vector<size_t> ready;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (const size_t earlier : nodes[node].after) {
      followers[earlier].push_back(node);
    }
    unmet[node] = nodes[node].after.size();
    if (unmet[node] == 0) ready.push_back(node);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    std::swap(ready[state().scheduler.RandomBelow(ready.size())], ready.back());
    order.push_back(ready.back());
    ready.pop_back();
    for (const size_t follower : followers[order.back()]) {
      if (--unmet[follower] == 0) ready.push_back(follower);
    }
  }
  return order;
}

}  // namespace

CUresult calls::UserObjectCreate(CUuserObject* handle, void* data,
                                 CUhostFn destroy, unsigned int references,
                                 unsigned int flags) {
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  if (references == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *handle = state().user_objects.Add(std::make_shared<UserObject>(UserObject{
      .destroy = destroy, .data = data, .callers_references = references}));
  return CUDA_SUCCESS;
}

CUresult calls::UserObjectRelease(CUuserObject handle, unsigned int count) {
  const std::shared_ptr<UserObject> object = state().user_objects.Find(handle);
  if (object == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (count > object->callers_references) {
    return Misuse(CUDA_ERROR_INVALID_VALUE,
                  "a user object lost references that the caller did not own");
  }
  object->callers_references -= count;
  DestroyIfUnreferenced(handle, *object);
  return CUDA_SUCCESS;
}

CUresult calls::GraphRetainUserObject(CUgraph graph_handle, CUuserObject handle,
                                      unsigned int count, unsigned int flags) {
  const std::shared_ptr<Graph> graph = state().graphs.Find(graph_handle);
  const std::shared_ptr<UserObject> object = state().user_objects.Find(handle);
  if (graph == nullptr || object == nullptr) return CUDA_ERROR_INVALID_VALUE;
  ++object->graph_references;
  graph->user_object_references.emplace_back(nullptr, [handle, object](void*) {
    --object->graph_references;
    DestroyIfUnreferenced(handle, *object);
  });
  return flags == CU_GRAPH_USER_OBJECT_MOVE ? UserObjectRelease(handle, count)
                                            : CUDA_SUCCESS;
}

CUresult calls::GraphInstantiateWithFlags(
    CUgraphExec* executable, CUgraph handle,
    unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  int device = 0;
  STOWAGE_FAKE_TRY(CurrentDevice(device));
  const std::shared_ptr<Graph> graph = state().graphs.Find(handle);
  if (graph == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *executable = state().executables.Add(std::make_shared<Graph>(*graph));
  return CUDA_SUCCESS;
}

CUresult calls::GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  std::shared_ptr<Stream> stream;
  STOWAGE_FAKE_TRY(FindStream(stream_handle, stream));
  const std::shared_ptr<Graph> graph = state().executables.Find(handle);
  if (graph == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (stream->capture) {
    return Ruin(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  // Launches of one executable never overlap.
  STOWAGE_FAKE_TRY(Submit(stream, nullptr, graph->last_launch));
  for (const size_t index : RandomOrder(graph->nodes)) {
    const Graph::Node& node = graph->nodes[index];
    const std::shared_ptr<Event> awaited =
        node.external_wait ? state().events.Find(node.external_wait) : nullptr;
    state().scheduler.Enqueue(stream->queue, node.work,
                              awaited ? awaited->point : Point{});
  }
  // A launch keeps the user objects alive until it has run.
  state().scheduler.Enqueue(stream->queue,
                            [graph](const Attempt&) { return true; });
  graph->last_launch = EndOf(stream->queue);
  return CUDA_SUCCESS;
}

CUresult calls::GraphDestroy(CUgraph handle) {
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    if (capture->graph == handle) {
      return Misuse(CUDA_ERROR_ILLEGAL_STATE,
                    "a graph was destroyed during its capture");
    }
  }
  return state().graphs.Remove(handle) ? CUDA_SUCCESS
                                       : CUDA_ERROR_INVALID_VALUE;
}

CUresult calls::GraphExecDestroy(CUgraphExec handle) {
  return state().executables.Remove(handle) ? CUDA_SUCCESS
                                            : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace stowage::fake
