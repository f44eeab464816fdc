#include "stowage/runtime/pool/heap.h"

#include <cassert>

namespace stowage {

Heap::Heap() : blocks_(1) {
  filled_bins_[kLastBin / 64] = uint64_t{1} << (kLastBin % 64);
}

BlockId Heap::AppendRecord() {
  blocks_.emplace_back();
  return static_cast<BlockId>(blocks_.size() - 1);
}

BlockId Heap::Add(Range range) {
  assert(!range.empty() && range.size() % kMinAlignment == 0);
  // An edge that the range touches gives way to the block behind it.
  const auto neighbour = [this](uint64_t address, BlockId Block::* side) {
    const auto [edge, is_new] = edges_.try_emplace(address);
    if (is_new) {
      edge->second = NewRecord();
      blocks_[edge->second] = {.address = address};
      return edge->second;
    }
    const BlockId behind = blocks_[edge->second].*side;
    DeleteRecord(edge->second);
    edges_.erase(edge);
    return behind;
  };
  const BlockId below = neighbour(range.begin, &Block::below);
  const BlockId above = neighbour(range.end, &Block::above);
  const BlockId id = NewRecord();
  blocks_[id] = {range.begin, range.size()};
  Link(below, id);
  Link(id, above);
  Free(id);
  size_ += range.size();
  return id;
}

BlockId Heap::Carve(BlockId id, Range part) {
  const Range whole = range(id);
  assert(IsFree(id) && whole.begin <= part.begin && part.end <= whole.end);
  Unbin(id);
  if (whole.begin < part.begin) Bin(SplitFront(id, part.begin - whole.begin));
  if (part.end == whole.end) {
    blocks_[id].previous_free = kUsed;
    return id;
  }
  const BlockId carved = SplitFront(id, part.size());
  Bin(id);
  return carved;
}

Range Heap::Remove(BlockId id) {
  assert(!IsFree(id));
  const Range removed = range(id);
  // Returns the edge that now closes `neighbour`'s stretch at `address`, or
  // kNoBlock if that stretch had nothing else in it.
  const auto close = [this](BlockId neighbour, uint64_t address) {
    if (blocks_[neighbour].size == 0) {
      edges_.erase(address);
      DeleteRecord(neighbour);
      return kNoBlock;
    }
    const BlockId edge = NewRecord();
    blocks_[edge] = {.address = address};
    edges_.emplace(address, edge);
    return edge;
  };
  const BlockId below = blocks_[id].below;
  const BlockId above = blocks_[id].above;
  if (const BlockId edge = close(below, removed.begin)) Link(below, edge);
  if (const BlockId edge = close(above, removed.end)) Link(edge, above);
  DeleteRecord(id);
  size_ -= removed.size();
  return removed;
}

bool Heap::IsConsistent() const {
  uint64_t free_by_address = 0;
  for (const auto& [address, edge] : edges_) {
    if (blocks_[edge].address != address || IsFree(edge)) return false;
    if (blocks_[edge].below != kNoBlock) continue;
    for (BlockId id = edge; blocks_[id].above != kNoBlock;) {
      const BlockId above = blocks_[id].above;
      if (blocks_[above].below != id || range(id).end != range(above).begin ||
          (IsFree(id) && IsFree(above))) {
        return false;
      }
      free_by_address += IsFree(id) ? blocks_[id].size : 0;
      id = above;
    }
  }
  uint64_t free_by_bin = 0;
  ForEachFree(0, [&](BlockId, Range free) { free_by_bin += free.size(); });
  return free_by_address == free_by_bin;
}

}  // namespace stowage
