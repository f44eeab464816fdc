// The functions on graph heaps.

#include "stowage/cuda_backend/graph_heap.h"

#include <vector>

#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/placement.h"
#include "stowage/integrations/c/stowage.h"

struct stowage_graph_heap : stowage::GraphHeap {
  using GraphHeap::GraphHeap;
};

namespace {

using stowage::GraphHeap;
using stowage::c::Guard;

template <typename Body>
stowage_status OnHeap(stowage_graph_heap* heap, Body body) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(heap);
    return body();
  });
}

std::vector<stowage_block> Tile(const GraphHeap::Run& run) {
  const auto stream = reinterpret_cast<uint64_t>(run.stream);
  std::vector<stowage_block> blocks;
  uint64_t reached = run.range.begin;
  const auto extend_to = [&](uint64_t end, uint64_t requested) {
    if (end > reached) {
      blocks.push_back({reached, end - reached, requested, stream, ""});
    }
    reached = end;
  };
  for (const auto [pointer, size] : run.buffers) {
    extend_to(pointer, 0);
    extend_to(stowage::RoundUp(pointer + size, stowage::kMinAlignment), size);
  }
  extend_to(run.range.end, 0);
  return blocks;
}

}  // namespace

stowage_status stowage_graph_heap_create(int device,
                                         stowage_graph_heap** heap) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(heap);
    STOWAGE_ASSIGN_OR_RETURN(auto* const home, stowage::c::OpenDevice(device));
    *heap = new stowage_graph_heap(home->shared_from_this());
    return absl::OkStatus();
  });
}

stowage_status stowage_graph_heap_create_in(stowage_sleep_group* group,
                                            stowage_graph_heap** heap) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(group);
    STOWAGE_REQUIRE(heap);
    *heap = new stowage_graph_heap(group->shared->device().shared_from_this(),
                                   group->shared);
    return absl::OkStatus();
  });
}

void* stowage_graph_heap_malloc(stowage_graph_heap* heap, size_t size,
                                CUstream stream) {
  CUdeviceptr pointer = 0;
  OnHeap(heap, [&]() -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(pointer, heap->Malloc(size, stream));
    return absl::OkStatus();
  });
  return reinterpret_cast<void*>(pointer);
}

stowage_status stowage_graph_heap_free(stowage_graph_heap* heap, void* ptr) {
  return OnHeap(heap,
                [&] { return heap->Free(reinterpret_cast<CUdeviceptr>(ptr)); });
}

stowage_status stowage_graph_heap_record_stream(stowage_graph_heap* heap,
                                                void* ptr, CUstream stream) {
  return OnHeap(heap, [&] {
    return heap->RecordStream(reinterpret_cast<CUdeviceptr>(ptr), stream);
  });
}

stowage_status stowage_graph_heap_restore(stowage_graph_heap* heap,
                                          const stowage_block* buffers,
                                          size_t count) {
  return OnHeap(heap, [&] {
    if (count > 0) STOWAGE_REQUIRE(buffers);
    std::vector<GraphHeap::Buffer> live;
    for (const stowage_block& block : absl::MakeSpan(buffers, count)) {
      live.push_back({block.address, block.requested_size});
    }
    return heap->Restore(live);
  });
}

stowage_status stowage_graph_heap_segments(stowage_graph_heap* heap,
                                           void (*visit)(const stowage_segment*,
                                                         void*),
                                           void* user_data) {
  return OnHeap(heap, [&] {
    STOWAGE_REQUIRE(visit);
    for (const GraphHeap::Run& run : heap->Runs()) {
      const std::vector<stowage_block> blocks = Tile(run);
      const stowage_segment segment{run.range.begin, run.range.size(),
                                    blocks.front().stream, blocks.data(),
                                    blocks.size()};
      visit(&segment, user_data);
    }
    return absl::OkStatus();
  });
}

stowage_status stowage_graph_heap_close(stowage_graph_heap* heap) {
  return OnHeap(heap, [&] {
    heap->Close();
    return absl::OkStatus();
  });
}

void stowage_graph_heap_destroy(stowage_graph_heap* heap) { delete heap; }
