#include "stowage/cuda_backend/graph_memory.h"

#include <algorithm>
#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/graveyard.h"

namespace stowage {

class GraphArena {
 public:
  GraphArena(std::shared_ptr<Pool> pool, uint64_t alignment)
      : pool_(std::move(pool)),
        arena_(pool_->OpenArena(nullptr, Reach::kNever, alignment)) {}
  ~GraphArena() { pool_->CloseArena(*arena_); }

  const Pool& pool() const { return *pool_; }
  const std::shared_ptr<Arena>& arena() const { return arena_; }

 private:
  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<Arena> arena_;
};

namespace {

// The driver calls this once the graph, its executables and their launches are
// all gone, on a thread that may not call CUDA.
void CUDA_CB OnGraphGone(void* reference) {
  const std::unique_ptr<std::shared_ptr<GraphMemory>> owned(
      static_cast<std::shared_ptr<GraphMemory>*>(reference));
  Bury(std::move(*owned));
}

absl::Status TieToGraph(const Context& context, CUgraph graph,
                        std::shared_ptr<GraphMemory> memory) {
  const ScopedContext current(context);
  STOWAGE_RETURN_IF_ERROR(current.status());
  const Driver& driver = context.driver();
  auto* reference = new std::shared_ptr<GraphMemory>(std::move(memory));
  CUuserObject object = nullptr;
  absl::Status status =
      CudaStatus(driver,
                 driver.UserObjectCreate(&object, reference, OnGraphGone, 1,
                                         CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
                 "cuUserObjectCreate");
  if (!status.ok()) {
    delete reference;
    return status;
  }
  status = CudaStatus(
      driver,
      driver.GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
      "cuGraphRetainUserObject");
  if (!status.ok()) driver.UserObjectRelease(object, 1);
  return status;
}

// Empty if it cannot be had now.
std::optional<uint64_t> IdIfKnown(const Driver& driver, CUstream stream) {
  if (stream != CU_STREAM_PER_THREAD && MayBeCapturing(driver, stream)) {
    return std::nullopt;
  }
  const absl::StatusOr<uint64_t> id = IdOf(driver, stream);
  return id.ok() ? std::optional(*id) : std::nullopt;
}

}  // namespace

GraphMemory::GraphMemory(std::shared_ptr<Pool> pool, uint64_t capture)
    : pool_(std::move(pool)), capture_(capture) {}

GraphMemory::~GraphMemory() = default;

std::shared_ptr<Arena> GraphMemory::ArenaFor(const Arena& owner,
                                             GraphGroup* group) {
  const std::lock_guard lock(mutex_);
  if (const auto it = arenas_.find(&owner); it != arenas_.end()) {
    return it->second->arena();
  }
  GraphGroup alone;
  if (group == nullptr) group = &alone;
  const std::lock_guard group_lock(group->mutex_);
  std::erase_if(group->arenas_,
                [](const auto& weak) { return weak.expired(); });
  std::shared_ptr<GraphArena> chosen;
  for (const auto& weak : group->arenas_) {
    std::shared_ptr<GraphArena> offered = weak.lock();
    if (offered != nullptr && &offered->pool() == pool_.get() &&
        offered->arena()->alignment() == owner.alignment() &&
        std::none_of(arenas_.begin(), arenas_.end(), [&](const auto& used) {
          return used.second == offered;
        })) {
      chosen = std::move(offered);
      break;
    }
  }
  if (chosen == nullptr) {
    chosen = std::make_shared<GraphArena>(pool_, owner.alignment());
    group->arenas_.push_back(chosen);
  }
  return arenas_.emplace(&owner, chosen).first->second->arena();
}

absl::StatusOr<std::shared_ptr<SharedBuffer>> GraphMemory::Allocate(
    uint64_t size, const std::shared_ptr<Arena>& owner, Arena* donor,
    GraphGroup* group) {
  std::shared_ptr<Arena> arena = ArenaFor(*owner, group);
  // So that no later arena at the same address is taken for this one.
  Hold(owner);
  STOWAGE_ASSIGN_OR_RETURN(const Allocation allocation,
                           pool_->Allocate(*arena, size, donor));
  return std::make_shared<SharedBuffer>(pool_, std::move(arena), allocation, 0,
                                        owner, capture_);
}

bool GraphMemory::IsTemporary(const SharedBuffer& buffer, const Arena& owner) {
  const std::lock_guard lock(mutex_);
  const auto it = arenas_.find(&owner);
  return buffer.capture() == capture_ && it != arenas_.end() &&
         it->second->arena() == buffer.arena();
}

void GraphMemory::Hold(std::shared_ptr<void> thing) {
  const std::lock_guard lock(mutex_);
  held_.insert(std::move(thing));
}

void GraphMemory::SetLastEventOf(const std::shared_ptr<Arena>& owner,
                                 std::shared_ptr<CudaEvent> event) {
  Hold(owner);
  const std::lock_guard lock(mutex_);
  last_events_[owner.get()] = std::move(event);
}

std::shared_ptr<CudaEvent> GraphMemory::LastEventOf(const Arena& owner) {
  const std::lock_guard lock(mutex_);
  const auto it = last_events_.find(&owner);
  return it == last_events_.end() ? nullptr : it->second;
}

CaptureRegistry::CaptureRegistry(std::shared_ptr<Pool> pool)
    : pool_(std::move(pool)) {}

absl::StatusOr<std::shared_ptr<GraphMemory>> CaptureRegistry::Observe(
    const CudaStream& stream) {
  STOWAGE_ASSIGN_OR_RETURN(const auto capture, stream.CurrentCapture());
  if (!capture.active()) return nullptr;
  return Join(stream.context(), capture);
}

absl::StatusOr<std::shared_ptr<GraphMemory>> CaptureRegistry::ObserveStreamOf(
    Arena& arena) {
  // The lock keeps the arena's storage, and so its stream, alive.
  const std::lock_guard lock(arena.lock());
  const auto* stream =
      static_cast<const CudaStream*>(arena.clock().stream().get());
  if (stream == nullptr) return nullptr;
  return Observe(*stream);
}

absl::StatusOr<std::shared_ptr<GraphMemory>> CaptureRegistry::Join(
    const Context& context, const Capture& capture) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<GraphMemory> memory = graphs_[capture.id].lock();
  if (memory != nullptr) return memory;

  // The driver's ids may start at 0, which here means no capture.
  memory = std::make_shared<GraphMemory>(pool_, capture.id + 1);
  STOWAGE_RETURN_IF_ERROR(TieToGraph(context, capture.graph, memory));
  graphs_[capture.id] = memory;
  if (graphs_.size() > prune_at_) {
    absl::erase_if(graphs_, [](const auto& it) { return it.second.expired(); });
    prune_at_ = 2 * graphs_.size();
  }
  return memory;
}

void CaptureRegistry::SetGroup(const Driver& driver, CUstream stream,
                               std::shared_ptr<GraphGroup> group) {
  const std::lock_guard lock(mutex_);
  if (group == nullptr) {
    groups_.erase(KeyOf(stream));
  } else {
    groups_[KeyOf(stream)] = {std::move(group), IdIfKnown(driver, stream)};
  }
}

std::shared_ptr<GraphGroup> CaptureRegistry::GroupOf(const Driver& driver,
                                                     CUstream stream) {
  ForgetEarlierStream(driver, stream);
  const std::lock_guard lock(mutex_);
  const auto it = groups_.find(KeyOf(stream));
  return it == groups_.end() ? nullptr : it->second.group;
}

void CaptureRegistry::ForgetEarlierStream(const Driver& driver,
                                          CUstream stream) {
  const std::lock_guard lock(mutex_);
  const auto it = groups_.find(KeyOf(stream));
  if (it == groups_.end() || !it->second.stream_id) return;
  const std::optional<uint64_t> id = IdIfKnown(driver, stream);
  if (id && id != it->second.stream_id) groups_.erase(it);
}

}  // namespace stowage
