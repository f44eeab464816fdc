#include "stowage/tools/report_page.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "stowage/tools/html.h"
#include "stowage/tools/report_charts.h"

namespace stowage {
namespace {

constexpr size_t kMostLabels = 20;

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1100px; margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin-bottom: 0 }
h2 { font-size: 18px; margin: 32px 0 4px }
p, dt, ul { color: #566070 }
p { margin: 4px 0 10px }
dl, ul { display: flex; flex-wrap: wrap; gap: 4px 32px; padding: 0; list-style: none }
dd { margin: 0; font-size: 21px; font-weight: 600 }
ul { gap: 4px 18px; font-size: 13px; margin: 6px 0 }
i { display: inline-block; width: 11px; height: 11px; margin-right: 5px; background: var(--c) }
svg { width: 100% }
text { font-size: 12px; fill: #566070 }
rect, path { fill: var(--c, none) }
.grid { stroke: #d5dae1 }
.peak { stroke: #1c2430; stroke-dasharray: 3 3 }
.buffer { stroke: #fff; stroke-width: .6 }
.buffer:hover { stroke: #000; stroke-width: 1.5 }
.held { --c: #f3dfc1 } .swing { --c: #8fb8de } .small { --c: #1c2430 }
.live, .c0 { --c: #2f6fad } .c1 { --c: #d9662b } .c2 { --c: #2e9a74 }
.c3 { --c: #9a5fb5 } .c4 { --c: #c43f5e } .c5 { --c: #58b5d6 } .c6 { --c: #97a024 }
.c7 { --c: #85573c } .c8 { --c: #8b939e }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 12px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #e4e7ec }
tr > :last-child { text-align: left; white-space: normal }
</style>
)";

std::string Row(const char* tag, const std::vector<std::string>& cells) {
  return absl::StrCat("<tr><", tag, ">",
                      absl::StrJoin(cells, absl::StrCat("<", tag, ">")), "\n");
}

std::string LabelCell(const std::string& label) {
  return label.empty() ? "<em>none</em>" : HtmlText(label);
}

std::string Figures(const Trace& trace, const Profile& profile) {
  std::string html = "<dl>";
  const auto add = [&](const char* name, const auto& value) {
    absl::StrAppend(&html, "<div><dt>", name, "<dd>", value, "</div>");
  };
  const uint64_t held = profile.timeline.back().held;
  add("Peak live", FormatBytes(trace.peak_live_bytes));
  add("Peak held", FormatBytes(held));
  if (trace.peak_live_bytes > 0) {
    add("Held &divide; live",
        absl::StrFormat("%.3f",
                        static_cast<double>(held) /
                            static_cast<double>(trace.peak_live_bytes)));
  }
  add("Live at the end", FormatBytes(profile.at_end.statistics.live_bytes));
  add("Allocations", trace.allocations);
  add("Streams", trace.streams);
  if (trace.failed_allocations > 0) {
    add("Failed in the job, and left out", trace.failed_allocations);
  }
  return html + "</dl>\n";
}

std::string LargestTable(const Profile& profile) {
  std::string html =
      absl::StrCat("<h2>Largest buffers</h2><table id=\"largest\">",
                   Row("th", {"Size", "Allocated at", "Freed at", "At the peak",
                              "Stream", "Label"}));
  for (const Profile::Lifetime& buffer : profile.largest) {
    const bool at_peak =
        buffer.allocated <= profile.peak_request &&
        buffer.freed.value_or(UINT64_MAX) > profile.peak_request;
    html += Row("td", {FormatBytes(buffer.size), absl::StrCat(buffer.allocated),
                       buffer.freed ? absl::StrCat(*buffer.freed) : "never",
                       at_peak ? "live" : "", absl::StrCat(buffer.stream),
                       LabelCell(buffer.label)});
  }
  return html + "</table>\n";
}

std::string LabelTable(const char* heading, const Snapshot& snapshot) {
  const std::vector<LabelTotal> totals = TotalsByLabel(snapshot);
  if (totals.empty()) return "";
  std::string html = absl::StrCat("<h2>", heading, "</h2><table>",
                                  Row("th", {"Live", "Buffers", "Label"}));
  const auto add = [&](const LabelTotal& total, const std::string& cell) {
    html += Row("td",
                {FormatBytes(total.bytes), absl::StrCat(total.buffers), cell});
  };
  LabelTotal rest;
  for (size_t i = 0; i < totals.size(); ++i) {
    if (i < kMostLabels) {
      add(totals[i], LabelCell(totals[i].label));
    } else {
      rest.buffers += totals[i].buffers;
      rest.bytes += totals[i].bytes;
    }
  }
  if (rest.buffers > 0) {
    add(rest, absl::StrCat("<em>", totals.size() - kMostLabels, " more</em>"));
  }
  return html + "</table>\n";
}

}  // namespace

std::string ReportPage(const std::string& title, const Trace& trace,
                       const Profile& profile) {
  const Snapshot& peak = profile.at_peak;
  std::string html = absl::StrCat(
      kHead, "<title>", HtmlText(title), "</title></head><body>\n<h1>",
      HtmlText(title),
      "</h1><p>The log, played on Stowage's pool with a GPU's page sizes and "
      "policy. Live memory is what the job asked for; held memory is what the "
      "pool took to serve it.</p>\n",
      Figures(trace, profile), "<h2>Live and held memory</h2>",
      TimelineChart(profile), "\n<h2>Address map at the peak</h2>",
      absl::StrFormat(
          "<p>After request %d: %s live in %d buffer(s), and %s "
          "held. Point at a buffer for its size.</p>",
          profile.peak_request, FormatBytes(peak.statistics.live_bytes),
          peak.buffers.size(), FormatBytes(peak.statistics.held_bytes)),
      AddressMap(peak), "\n", LargestTable(profile));
  if (!trace.event_labels.empty()) {
    absl::StrAppend(&html, LabelTable("Live at the peak, by label", peak),
                    LabelTable("Live at the end, by label", profile.at_end));
  }
  return html + "</body></html>\n";
}

}  // namespace stowage
