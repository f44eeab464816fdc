#ifndef STOWAGE_TOOLS_HTML_H_
#define STOWAGE_TOOLS_HTML_H_

#include <cstddef>
#include <string>

#include "absl/strings/str_replace.h"
#include "stowage/runtime/tracking/label_text.h"

namespace stowage {

// A user's text as the content of an element or a quoted attribute. A long one
// is cut short, which keeps a page's size bounded.
inline std::string HtmlText(const std::string& text) {
  constexpr size_t kLongest = 160;
  return absl::StrReplaceAll(LabelText(text, kLongest), {{"&", "&amp;"},
                                                         {"<", "&lt;"},
                                                         {">", "&gt;"},
                                                         {"\"", "&quot;"},
                                                         {"'", "&#39;"}}) +
         (text.size() > kLongest ? "&hellip;" : "");
}

}  // namespace stowage

#endif  // STOWAGE_TOOLS_HTML_H_
