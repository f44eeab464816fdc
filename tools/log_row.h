// The rows of an allocation log in RMM's layout:
//
//   Thread,Time,Action,Pointer,Size,Stream
//   1,00:00:00.000000,allocate,0x7f2aa9e00000,4096,0x0

#ifndef STOWAGE_TOOLS_LOG_ROW_H_
#define STOWAGE_TOOLS_LOG_ROW_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace stowage {

struct LogRow {
  enum class Action { kAllocate, kFree, kAllocateFailure };

  Action action;
  // Absent for a null pointer.
  std::optional<uint64_t> pointer;
  uint64_t size = 0;
  // Points into the line. Every spelling of the null stream is "0".
  absl::string_view stream = "0";
  // The cell of the optional Label column. Points into the line.
  absl::string_view label;
};

// The text of such a cell: without doubled quotes, and without the apostrophe
// that keeps a spreadsheet from taking it for a formula.
std::string LabelIn(absl::string_view cell);

// Takes a log's lines in order. Columns are found by name, in any order and
// letter case; Action, Pointer and Size must be there. Cells may be quoted or
// padded, and separated by commas, semicolons, tabs or bars. Empty rows, and
// titles above the header, are passed over.
class LogRowParser {
 public:
  // Gives nothing for a line that holds no request.
  absl::StatusOr<std::optional<LogRow>> Parse(absl::string_view line);

  // For the end of the file: fails if there was no header.
  absl::Status Finish() const;

 private:
  struct Columns {
    char separator;
    size_t count;
    size_t action;
    size_t pointer;
    size_t size;
    std::optional<size_t> stream;
    std::optional<size_t> label;
  };

  absl::Status LookForHeader(absl::string_view line);
  absl::StatusOr<LogRow> ParseCells() const;

  std::optional<Columns> columns_;
  // The current line's; a member only to keep its capacity.
  std::vector<absl::string_view> cells_;
};

}  // namespace stowage

#endif  // STOWAGE_TOOLS_LOG_ROW_H_
