#include "stowage/runtime/tracking/label_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"

namespace stowage {

std::string LabelText(std::string_view text, size_t most) {
  std::string line(text.substr(0, most));
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  using nlohmann::json;
  return json::parse(
      json(line).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace stowage
