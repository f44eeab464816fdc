#include "stowage/runtime/tracking/label_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"

namespace stowage {

std::string LabelText(std::string_view text, size_t most) {
  // A character has at most three continuation bytes.
  for (int i = 0;
       i < 3 && most > 0 && most < text.size() && (text[most] & 0xC0) == 0x80;
       ++i) {
    --most;
  }
  std::string line(text.substr(0, most));
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  if (std::ranges::all_of(line, absl::ascii_isascii)) return line;
  using nlohmann::json;
  return json::parse(
      json(line).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace stowage
