#include "stowage/tools/log_row.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

using absl::string_view;

constexpr char kExpectedHeader[] =
    "a log starts with a header such as Thread,Time,Action,Pointer,Size,Stream";

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return MakeError(ErrorKind::kInvalidArgument, absl::StrCat(parts...));
}

// Escaped, so that a file's control characters never reach the terminal.
std::string Quoted(string_view cell) {
  return absl::StrCat("\"", absl::CHexEscape(cell.substr(0, 40)), "\"");
}

// Without its padding and its outer quotes.
string_view Bare(string_view cell) {
  // Nearly every cell has neither, and both sort below '#'.
  if (cell.empty() || (cell.front() > '"' && cell.back() > '"')) return cell;
  cell = absl::StripAsciiWhitespace(cell);
  if (!absl::ConsumePrefix(&cell, "\"")) return cell;
  return absl::StripAsciiWhitespace(absl::StripSuffix(cell, "\""));
}

// Returns false if a quote is left open.
bool SplitCells(string_view line, char separator,
                std::vector<string_view>& cells) {
  cells.clear();
  bool in_quotes = false;
  const char* start = line.data();
  for (const char& c : line) {
    if (c == '"') {
      in_quotes = !in_quotes;
    } else if (c == separator && !in_quotes) {
      cells.push_back(Bare(string_view(start, &c - start)));
      start = &c + 1;
    }
  }
  cells.push_back(Bare(line.substr(start - line.data())));
  return !in_quotes;
}

bool IsEmpty(string_view cell) { return cell.empty(); }

// A spreadsheet rounds long numbers to this form, so they cannot be restored.
bool IsScientific(string_view cell) {
  const size_t plus = cell.find('+');
  return plus != string_view::npos && plus > 1 &&
         absl::ascii_isdigit(cell[0]) &&
         absl::ascii_tolower(cell[plus - 1]) == 'e';
}

absl::Status BadCell(string_view column, string_view cell,
                     string_view expected) {
  if (cell.empty()) return Invalid(column, " is empty");
  if (IsScientific(cell)) {
    return Invalid(column, " ", Quoted(cell),
                   " is in scientific notation, as a spreadsheet saves a long "
                   "number, and may have lost digits; use the original log");
  }
  return Invalid(column, " ", Quoted(cell), " is not ", expected);
}

bool IsNil(string_view cell) { return absl::EqualsIgnoreCase(cell, "(nil)"); }

absl::StatusOr<LogRow::Action> ParseAction(string_view cell) {
  if (absl::EqualsIgnoreCase(cell, "allocate")) {
    return LogRow::Action::kAllocate;
  }
  if (absl::EqualsIgnoreCase(cell, "free")) return LogRow::Action::kFree;
  if (absl::EqualsIgnoreCase(cell, "allocate failure")) {
    return LogRow::Action::kAllocateFailure;
  }
  if (absl::EqualsIgnoreCase(cell, "Action")) {
    return Invalid("a second header; logs cannot be joined into one file");
  }
  return BadCell("Action", cell, "allocate, free or allocate failure");
}

absl::StatusOr<uint64_t> ParseSize(string_view cell) {
  // Spreadsheets and data frames add these. ".000" could be thousands.
  string_view digits = cell;
  for (string_view zeros : {".0", ".00", ",0", ",00"}) {
    if (absl::ConsumeSuffix(&digits, zeros)) break;
  }
  uint64_t size;
  if (absl::SimpleAtoi(digits, &size)) return size;
  return BadCell("Size", cell,
                 "a whole number of bytes below 2^64, in plain digits with no "
                 "thousands separator or unit");
}

}  // namespace

std::string LabelIn(string_view cell) {
  return absl::StrReplaceAll(absl::StripPrefix(cell, "'"), {{"\"\"", "\""}});
}

absl::StatusOr<std::optional<LogRow>> LogRowParser::Parse(string_view line) {
  if (!columns_) {
    STOWAGE_RETURN_IF_ERROR(LookForHeader(line));
    return std::nullopt;
  }
  if (!SplitCells(line, columns_->separator, cells_)) {
    return Invalid("a quote is not closed; a cell cannot span lines");
  }
  if (std::ranges::all_of(cells_, IsEmpty)) return std::nullopt;
  return ParseCells();
}

absl::Status LogRowParser::Finish() const {
  return columns_ ? absl::OkStatus()
                  : Invalid("no header was found; ", kExpectedHeader);
}

absl::Status LogRowParser::LookForHeader(string_view line) {
  if (absl::StrContains(line, '\0')) {
    return Invalid(
        "this is not UTF-8 text; save a UTF-16 file or a workbook as CSV, "
        "unpack a gzip or zip file, and end the name of an xz file in .xz");
  }
  absl::ConsumePrefix(&line, "\xEF\xBB\xBF");  // The byte order mark.
  constexpr std::array<string_view, 5> kNames = {"Action", "Pointer", "Size",
                                                 "Stream", "Label"};
  for (const char separator : {',', ';', '\t', '|'}) {
    SplitCells(line, separator, cells_);
    std::array<std::optional<size_t>, kNames.size()> found;
    int matches = 0;
    for (size_t cell = 0; cell < cells_.size(); ++cell) {
      if (cells_.size() >= 3 && cells_[cell] == "allocate") {
        return Invalid("a request comes before any header; ", kExpectedHeader);
      }
      for (size_t name = 0; name < kNames.size(); ++name) {
        if (!absl::EqualsIgnoreCase(cells_[cell], kNames[name])) continue;
        if (found[name]) return Invalid("two columns are named ", kNames[name]);
        found[name] = cell;
        ++matches;
      }
    }
    if (matches < 2) continue;  // A title may hold one of the words.
    for (size_t name = 0; name < 3; ++name) {
      if (!found[name]) {
        return Invalid("the header has no ", kNames[name], " column");
      }
    }
    while (cells_.back().empty()) cells_.pop_back();
    columns_ = {.separator = separator,
                .count = cells_.size(),
                .action = *found[0],
                .pointer = *found[1],
                .size = *found[2],
                .stream = found[3],
                .label = found[4]};
    break;
  }
  return absl::OkStatus();
}

absl::StatusOr<LogRow> LogRowParser::ParseCells() const {
  const Columns& columns = *columns_;
  const size_t last_needed =
      std::max({columns.action, columns.pointer, columns.size,
                columns.stream.value_or(0)});
  // A cell too many means that a stray separator has shifted the others.
  if (cells_.size() <= last_needed ||
      !std::all_of(cells_.begin() + std::min(columns.count, cells_.size()),
                   cells_.end(), IsEmpty)) {
    return Invalid("the row has ", cells_.size(),
                   " cell(s), but the header has ", columns.count);
  }

  LogRow row;
  STOWAGE_ASSIGN_OR_RETURN(row.action, ParseAction(cells_[columns.action]));
  STOWAGE_ASSIGN_OR_RETURN(row.size, ParseSize(cells_[columns.size]));

  // A pointer only pairs rows, so it is harmless to read a decimal one as hex.
  if (const string_view cell = cells_[columns.pointer]; !IsNil(cell)) {
    uint64_t pointer;
    if (!absl::SimpleHexAtoi(cell, &pointer)) {
      return BadCell("Pointer", cell, "an address such as 0x7f2a00, or (nil)");
    }
    if (pointer != 0 || row.size != 0) row.pointer = pointer;
  }

  if (columns.stream) {
    const string_view cell = cells_[*columns.stream];
    if (cell.empty() || IsScientific(cell)) return BadCell("Stream", cell, "");
    if (!IsNil(cell) && !absl::EqualsIgnoreCase(cell, "0x0")) row.stream = cell;
  }
  if (columns.label && *columns.label < cells_.size()) {
    row.label = cells_[*columns.label];
  }
  return row;
}

}  // namespace stowage
