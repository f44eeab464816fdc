#include "stowage/tools/report_charts.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/tools/html.h"

namespace stowage {
namespace {

// In the units of the SVG's view box.
constexpr int kLeft = 84;
constexpr int kWidth = 1000;
constexpr int kTop = 24;
constexpr int kHeight = 280;
constexpr int kMapRows = 12;
constexpr int kRowHeight = 24;
// Buffers narrower than this are summed into cells of this width.
constexpr int kCell = 4;
// The style sheet has c0 to c7, and c8 for everything else.
constexpr size_t kColours = 8;

double Share(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::string OpenSvg(const char* id, const char* description, int height) {
  return absl::StrFormat(
      R"(<svg id="%s" role="img" aria-label="%s" viewBox="0 0 %d %d">)", id,
      description, kLeft + kWidth + 8, height);
}

std::string Text(double x, double y, const char* anchor,
                 const std::string& text) {
  return absl::StrFormat(
      R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
      text);
}

std::string Key(const std::string& style, const std::string& html) {
  return absl::StrCat("<li><i class=\"", style, "\"></i>", html, "</li>");
}

// Draws [begin, end), measured along all the rows laid end to end.
std::string MapStrip(double begin, double end, const std::string& attributes,
                     const std::string& tip) {
  std::string svg;
  for (int row = static_cast<int>(begin) / kWidth;
       row < kMapRows && row * kWidth < end; ++row) {
    const double left = std::max(0.0, begin - row * kWidth);
    const double right = std::min<double>(kWidth, end - row * kWidth);
    absl::StrAppendFormat(
        &svg,
        R"(<rect x="%.1f" y="%d" width="%.1f" height="%d" %s><title>%s</title></rect>)",
        kLeft + left, row * kRowHeight, right - left, kRowHeight - 3,
        attributes, tip);
  }
  return svg;
}

// Gives the groups with the most bytes a colour each.
class Palette {
 public:
  explicit Palette(const Snapshot& snapshot)
      : by_stream_(std::ranges::all_of(
            snapshot.buffers, [](const auto& b) { return b.label.empty(); })) {
    absl::flat_hash_map<std::string, uint64_t> bytes;
    for (const auto& buffer : snapshot.buffers) {
      bytes[GroupOf(buffer)] += buffer.size;
    }
    // One more than has a colour tells that there are others.
    std::vector<std::pair<std::string, uint64_t>> largest(
        std::min(bytes.size(), kColours + 1));
    std::partial_sort_copy(bytes.begin(), bytes.end(), largest.begin(),
                           largest.end(), [](const auto& a, const auto& b) {
                             return std::tie(b.second, a.first) <
                                    std::tie(a.second, b.first);
                           });
    for (const auto& entry : largest) groups_.push_back(entry.first);
  }

  std::string GroupOf(const Snapshot::Buffer& buffer) const {
    if (by_stream_) return absl::StrCat("stream ", buffer.stream);
    return buffer.label.empty() ? "(no label)" : buffer.label;
  }

  size_t ColourOf(const Snapshot::Buffer& buffer) const {
    const auto end = groups_.begin() + static_cast<ptrdiff_t>(coloured());
    return std::find(groups_.begin(), end, GroupOf(buffer)) - groups_.begin();
  }

  std::string Keys() const {
    std::string keys;
    for (size_t i = 0; i < coloured(); ++i) {
      keys += Key(absl::StrCat("c", i), HtmlText(groups_[i]));
    }
    if (groups_.size() > kColours) keys += Key("c8", "others");
    return keys;
  }

 private:
  size_t coloured() const { return std::min(kColours, groups_.size()); }

  const bool by_stream_;
  std::vector<std::string> groups_;
};

// Numbers the held bytes in order, so that unheld addresses take no room.
class HeldAxis {
 public:
  explicit HeldAxis(const Snapshot& snapshot) {
    for (const Snapshot::Extent run : snapshot.pages) {
      held_below_[run.address] = total_;
      total_ += run.size;
    }
  }

  uint64_t total() const { return total_; }

  // `address` is held.
  double PlaceOf(uint64_t address) const {
    const auto& [begin, below] = *std::prev(held_below_.upper_bound(address));
    return LengthOf(below + address - begin);
  }
  double LengthOf(uint64_t bytes) const {
    return Share(bytes, total_) * kMapRows * kWidth;
  }

 private:
  absl::btree_map<uint64_t, uint64_t> held_below_;
  uint64_t total_ = 0;
};

// `cover` is how much of each cell's width small buffers take.
std::string SmallBufferCells(const std::vector<double>& cover) {
  std::string svg;
  for (size_t cell = 0; cell < cover.size(); ++cell) {
    if (cover[cell] == 0) continue;
    const double share = cover[cell] / kCell;
    const auto begin = static_cast<double>(cell * kCell);
    svg += MapStrip(begin, begin + kCell,
                    absl::StrFormat(R"(class="small" opacity="%.2f")", share),
                    absl::StrFormat("%.0f%% small buffers", 100 * share));
  }
  return svg;
}

}  // namespace

std::string TimelineChart(const Profile& profile) {
  const Profile::Interval& last = profile.timeline.back();
  const uint64_t step = std::bit_ceil(std::max<uint64_t>(last.held / 6, 1));
  const uint64_t top = (last.held / step + 1) * step;
  const auto x = [&](uint64_t request) {
    return kLeft + kWidth * Share(request, last.last_request);
  };
  const auto y = [&](uint64_t bytes) {
    return kTop + kHeight * (1 - Share(bytes, top));
  };

  std::string svg =
      OpenSvg("timeline", "Live and held memory", kTop + kHeight + 44);
  for (uint64_t bytes = 0; bytes <= top; bytes += step) {
    absl::StrAppendFormat(
        &svg, R"(<path class="grid" d="M%d %.1fh%d"/>%s)", kLeft, y(bytes),
        kWidth, Text(kLeft - 8, y(bytes) + 4, "end", FormatBytes(bytes)));
  }
  const auto area = [&](const char* style,
                        uint64_t Profile::Interval::* bytes) {
    absl::StrAppendFormat(&svg, R"(<path class="%s" d="M%d %.1f)", style, kLeft,
                          y(0));
    for (const Profile::Interval& interval : profile.timeline) {
      absl::StrAppendFormat(&svg, "V%.1fH%.1f", y(interval.*bytes),
                            x(interval.last_request));
    }
    absl::StrAppendFormat(&svg, R"(V%.1fZ"/>)", y(0));
  };
  area("held", &Profile::Interval::held);
  area("swing", &Profile::Interval::most_live);
  area("live", &Profile::Interval::least_live);

  const uint64_t ticks = std::min<uint64_t>(5, last.last_request);
  for (uint64_t tick = 0; tick <= ticks; ++tick) {
    const uint64_t request = last.last_request * tick / ticks;
    svg += Text(x(request), y(0) + 18, tick == ticks ? "end" : "middle",
                absl::StrCat(request));
  }
  const double peak = x(profile.peak_request);
  absl::StrAppendFormat(&svg, R"(<path class="peak" d="M%.1f %dv%d"/>)", peak,
                        kTop - 4, kHeight + 4);
  return absl::StrCat(
      svg,
      Text(std::min(peak, kLeft + kWidth - 12.0), kTop - 9, "middle", "peak"),
      Text(kLeft + kWidth / 2.0, y(0) + 38, "middle",
           "allocations and frees so far"),
      "</svg><ul>", Key("live", "live"),
      Key("swing", "live for part of the time that one column covers"),
      Key("held", "held, but not live"), "</ul>");
}

std::string AddressMap(const Snapshot& snapshot) {
  const HeldAxis axis(snapshot);
  if (axis.total() == 0) return "<p>The pool holds no memory.</p>";
  const Palette palette(snapshot);

  std::string svg = OpenSvg("map", "Address map", kMapRows * kRowHeight);
  svg += MapStrip(0, kMapRows * kWidth, R"(class="held")", "free");
  for (int row = 0; row < kMapRows; ++row) {
    svg += Text(kLeft - 8, row * kRowHeight + 15, "end",
                FormatBytes(axis.total() * row / kMapRows));
  }
  std::vector<double> cover(kMapRows * kWidth / kCell + 1);
  const auto draw = [&](const Snapshot::Buffer& buffer, Snapshot::Extent part) {
    const double begin = axis.PlaceOf(part.address);
    const double end = begin + axis.LengthOf(part.size);
    if (end - begin < kCell) {
      const auto cell = static_cast<size_t>(begin / kCell);
      const double edge =
          std::min(end, static_cast<double>((cell + 1) * kCell));
      cover[cell] += edge - begin;
      if (end > edge) cover[std::min(cell + 1, cover.size() - 1)] += end - edge;
      return;
    }
    svg += MapStrip(
        begin, end,
        absl::StrCat("class=\"buffer c", palette.ColourOf(buffer), "\""),
        absl::StrCat(buffer.pieces.empty() ? "" : "part of ",
                     FormatBytes(buffer.size), ", ",
                     HtmlText(palette.GroupOf(buffer))));
  };
  for (const Snapshot::Buffer& buffer : snapshot.buffers) {
    if (buffer.pieces.empty()) {
      draw(buffer, {buffer.address, buffer.padded_size});
    }
    for (const Snapshot::Extent piece : buffer.pieces) draw(buffer, piece);
  }
  return absl::StrCat(svg, SmallBufferCells(cover), "</svg><ul>",
                      palette.Keys(),
                      Key("small", "buffers too small to draw one by one"),
                      Key("held", "free"), "</ul>");
}

}  // namespace stowage
