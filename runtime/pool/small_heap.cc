#include "stowage/runtime/pool/small_heap.h"

#include <algorithm>

namespace stowage {
namespace {

constexpr uint64_t RoundToBin(uint64_t size) {
  return RoundUp(size, uint64_t{1} << BinShift(size));
}

}  // namespace

constinit const std::array<uint16_t, kSmallLimit / kMinAlignment>
    SmallHeap::kBinOf = [] {
      std::array<uint16_t, kSmallLimit / kMinAlignment> bins{};
      for (uint64_t i = 0; i < bins.size(); ++i) {
        bins[i] = BinOf(RoundToBin((i + 1) * kMinAlignment));
      }
      return bins;
    }();

SmallHeap::SmallHeap(Counter& used) : used_(used) {
  for (uint64_t size = 0; size < kSmallLimit;) {
    size = RoundToBin(size + kMinAlignment);
    classes_[BinOf(size)].size = size;
  }
}

void SmallHeap::SetTaken(uint64_t bytes) {
  taken_ = bytes;
  least_used_ = bytes - std::min(bytes, 4 * kMiB + heap_.size() / 16);
}

Cut SmallHeap::AllocateUncached(uint64_t size) {
  const Cut cut = heap_.AllocateCut(size);
  if (cut.block == kNoBlock) return cut;
  used_.Add(size);
  SetTaken(taken_ + size);
  return cut;
}

void SmallHeap::FreeWithCare(Cut cut, SizeClass& size_class) {
  if (used_.get() < least_used_) {
    heap_.Free(cut.block);
    SetTaken(taken_ - size_class.size);
  } else {
    size_class.cached.Grow();
    size_class.cached.Push() = cut;
  }
}

void SmallHeap::EmptyCache() {
  if (taken_ == used_.get()) return;
  for (SizeClass& size_class : classes_) {
    while (!size_class.cached.empty())
      heap_.Free(size_class.cached.Pop().block);
  }
  SetTaken(used_.get());
}

}  // namespace stowage
