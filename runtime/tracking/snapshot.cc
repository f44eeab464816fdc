#include "stowage/runtime/tracking/snapshot.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {
namespace {

using Extent = Snapshot::Extent;

uint64_t EndOf(Extent extent) { return extent.address + extent.size; }

// The snapshot's pages without the pieces of its joined buffers.
std::vector<Extent> PagesLeftInPlace(const Snapshot& snapshot) {
  std::vector<Extent> pieces;
  for (const Snapshot::Buffer& buffer : snapshot.buffers) {
    pieces.insert(pieces.end(), buffer.pieces.begin(), buffer.pieces.end());
  }
  std::ranges::sort(pieces, {}, &Extent::address);
  std::vector<Extent> left;
  auto piece = pieces.begin();
  for (const Extent run : snapshot.pages) {
    uint64_t begin = run.address;
    for (; piece != pieces.end() && piece->address < EndOf(run); ++piece) {
      if (piece->address > begin) {
        left.push_back({begin, piece->address - begin});
      }
      begin = EndOf(*piece);
    }
    if (begin < EndOf(run)) left.push_back({begin, EndOf(run) - begin});
  }
  return left;
}

// Adds a free block from the end of the segment's last block up to `address`.
void FreeUpTo(Segment& segment, uint64_t address) {
  const uint64_t end = segment.blocks.empty() ? segment.address
                                              : segment.blocks.back().address +
                                                    segment.blocks.back().size;
  if (end < address) segment.blocks.push_back({end, address - end});
}

}  // namespace

Snapshot TakeSnapshot(MemoryPool& pool) {
  Pool& whole = Pool::Of(pool);
  Tracker& tracker = whole.tracker();
  Snapshot snapshot{.pool = tracker.name(), .device = tracker.device()};
  if (whole.inherited()) return snapshot;
  // A graph's buffer is listed by one arena and lies in another.
  absl::flat_hash_map<uint64_t, std::vector<Extent>> pieces;
  whole.Watch([&](const Pool::View& view) {
    snapshot.statistics = view.statistics;
    for (const Range run : view.pages) {
      snapshot.pages.push_back({run.begin, run.size()});
    }
    for (Arena* arena : view.arenas) {
      arena->ForEachPiece([&](uint64_t address, Range piece) {
        pieces[address].push_back({piece.begin, piece.size()});
      });
      arena->ForEachLive([&](const Allocation& buffer) {
        if (buffer.size == 0) return;
        snapshot.buffers.push_back(
            {.address = buffer.address,
             .size = buffer.size,
             .padded_size = arena->PaddedSize(buffer.size),
             .stream = arena->StreamName(),
             .label = tracker.LabelOf(buffer.address)});
      });
    }
  });
  for (Snapshot::Buffer& buffer : snapshot.buffers) {
    if (auto entry = pieces.extract(buffer.address)) {
      buffer.pieces = std::move(entry.mapped());
    }
  }
  std::ranges::sort(snapshot.buffers, {}, &Snapshot::Buffer::address);
  return snapshot;
}

std::vector<LabelTotal> TotalsByLabel(const Snapshot& snapshot) {
  absl::flat_hash_map<absl::string_view, size_t> places;
  std::vector<LabelTotal> totals;
  for (const Snapshot::Buffer& buffer : snapshot.buffers) {
    const auto [place, is_new] = places.emplace(buffer.label, totals.size());
    if (is_new) totals.push_back({buffer.label});
    ++totals[place->second].buffers;
    totals[place->second].bytes += buffer.size;
  }
  std::ranges::sort(totals, [](const LabelTotal& a, const LabelTotal& b) {
    return std::tie(b.bytes, a.label) < std::tie(a.bytes, b.label);
  });
  return totals;
}

std::string LiveBufferReport(const Snapshot& snapshot) {
  std::string text = absl::StrFormat(
      "%s: %s live, %s held\n%12s %9s  %s\n", snapshot.pool,
      FormatBytes(snapshot.statistics.live_bytes),
      FormatBytes(snapshot.statistics.held_bytes), "live", "buffers", "label");
  for (const LabelTotal& total : TotalsByLabel(snapshot)) {
    absl::StrAppendFormat(&text, "%12s %9d  %s\n", FormatBytes(total.bytes),
                          total.buffers,
                          total.label.empty() ? "(no label)" : total.label);
  }
  return text;
}

std::vector<Segment> SegmentsOf(const Snapshot& snapshot) {
  std::vector<Segment> segments;
  auto buffer = snapshot.buffers.begin();
  const auto add_buffers_below = [&](uint64_t address, Segment* segment) {
    for (; buffer != snapshot.buffers.end() && buffer->address < address;
         ++buffer) {
      Segment& home = segment != nullptr
                          ? *segment
                          : segments.emplace_back(
                                Segment{buffer->address, buffer->padded_size});
      if (home.blocks.empty()) home.stream = buffer->stream;
      FreeUpTo(home, buffer->address);
      home.blocks.push_back({buffer->address, buffer->padded_size, &*buffer});
    }
  };
  for (const Extent run : PagesLeftInPlace(snapshot)) {
    add_buffers_below(run.address, nullptr);
    Segment& segment = segments.emplace_back(Segment{run.address, run.size});
    add_buffers_below(EndOf(run), &segment);
    FreeUpTo(segment, EndOf(run));
  }
  add_buffers_below(~uint64_t{0}, nullptr);
  return segments;
}

}  // namespace stowage
