#ifndef STOWAGE_TOOLS_PROGRESS_H_
#define STOWAGE_TOOLS_PROGRESS_H_

#include <unistd.h>

#include <cstdio>
#include <string>

#include "stowage/tools/trace_reader.h"

namespace stowage {

// A line such as "reading 42%" on standard error, erased on destruction. It
// shows only on a terminal.
class Progress {
 public:
  explicit Progress(const char* activity) : activity_(activity) {}
  ~Progress() {
    if (shown_ >= 0) std::fputs("\r\033[K", stderr);
  }

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Show(double fraction) {
    const int percent = static_cast<int>(100 * fraction);
    if (!on_terminal_ || percent == shown_) return;
    shown_ = percent;
    std::fprintf(stderr, "\r%s %d%%", activity_, percent);
  }

 private:
  const char* const activity_;
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int shown_ = -1;
};

inline absl::StatusOr<Trace> ReadWithProgress(const std::string& file) {
  Progress progress("reading");
  return ReadTrace(file, [&](double fraction) { progress.Show(fraction); });
}

}  // namespace stowage

#endif  // STOWAGE_TOOLS_PROGRESS_H_
