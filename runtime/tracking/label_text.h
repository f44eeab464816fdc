#ifndef STOWAGE_RUNTIME_TRACKING_LABEL_TEXT_H_
#define STOWAGE_RUNTIME_TRACKING_LABEL_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace stowage {

// The whole characters in the first `most` bytes of `text`, as one line of
// valid UTF-8: a control character becomes a space, and a stray byte U+FFFD.
std::string LabelText(std::string_view text, size_t most);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_TRACKING_LABEL_TEXT_H_
