#include "stowage/runtime/pool/heap.h"

#include <cassert>

namespace stowage {

Heap::Heap() : blocks_(1) {
  filled_bins_[kLastBin / 64] = uint64_t{1} << (kLastBin % 64);
}

[[gnu::always_inline]] inline void Heap::Bin(BlockId id) {
  Block& block = blocks_[id];
  const uint32_t bin = BinOf(block.size);
  block.previous_free = kFirstInBin + bin;
  block.next_free = bins_[bin];
  blocks_[block.next_free].previous_free = id;
  bins_[bin] = id;
  filled_bins_[bin / 64] |= uint64_t{1} << (bin % 64);
}

[[gnu::always_inline]] inline void Heap::UnbinFirst(uint32_t bin,
                                                    BlockId next) {
  blocks_[next].previous_free = kFirstInBin + bin;
  bins_[bin] = next;
  filled_bins_[bin / 64] ^= static_cast<uint64_t>(next == kNoBlock)
                            << (bin % 64);
}

[[gnu::always_inline]] inline void Heap::Unbin(BlockId id) {
  const uint32_t previous = blocks_[id].previous_free;
  const BlockId next = blocks_[id].next_free;
  if (previous < kFirstInBin) {
    blocks_[next].previous_free = previous;
    blocks_[previous].next_free = next;
  } else {
    UnbinFirst(previous - kFirstInBin, next);
  }
}

inline BlockId Heap::NewRecord() {
  const BlockId id = spare_records_;
  if (ABSL_PREDICT_FALSE(id == kNoBlock)) return AppendRecord();
  spare_records_ = blocks_[id].next_free;
  return id;
}

inline void Heap::DeleteRecord(BlockId id) {
  blocks_[id].next_free = spare_records_;
  spare_records_ = id;
}

inline void Heap::Link(BlockId below, BlockId above) {
  blocks_[below].above = above;
  blocks_[above].below = below;
}

[[gnu::always_inline]] inline BlockId Heap::SplitFront(BlockId id,
                                                       uint64_t size) {
  const BlockId front = NewRecord();
  Block& rest = blocks_[id];
  blocks_[front] = {rest.address, size, rest.below, id};
  blocks_[rest.below].above = front;
  rest.below = front;
  rest.address += size;
  rest.size -= size;
  return front;
}

[[gnu::always_inline]] inline uint32_t Heap::BinThatFits(uint64_t size) const {
  const uint32_t bin = BinOf(size);
  return NextFilledBin(bin + (blocks_[bins_[bin]].size < size ? 1 : 0));
}

BlockId Heap::Find(uint64_t size) const { return bins_[BinThatFits(size)]; }

Cut Heap::AllocateCut(uint64_t size) {
  const uint32_t bin = BinThatFits(size);
  const BlockId id = bins_[bin];
  if (ABSL_PREDICT_FALSE(id == kNoBlock)) return {};
  Block& block = blocks_[id];
  const uint64_t address = block.address;
  if (block.size == size) {
    UnbinFirst(bin, block.next_free);
    block.previous_free = kUsed;
    return {address, id};
  }
  UnbinFirst(bin, block.next_free);
  const BlockId front = SplitFront(id, size);
  Bin(id);
  return {address, front};
}

void Heap::Free(BlockId id) {
  Block& block = blocks_[id];
  if (const BlockId above = block.above; IsFree(above)) {
    Unbin(above);
    block.size += blocks_[above].size;
    Link(id, blocks_[above].above);
    DeleteRecord(above);
  }
  if (const BlockId below = block.below; IsFree(below)) {
    Unbin(below);
    block.address = blocks_[below].address;
    block.size += blocks_[below].size;
    Link(blocks_[below].below, id);
    DeleteRecord(below);
  }
  Bin(id);
}

[[gnu::noinline]] BlockId Heap::AppendRecord() {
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
