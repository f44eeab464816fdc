#ifndef STOWAGE_TOOLS_TIMING_H_
#define STOWAGE_TOOLS_TIMING_H_

#include <algorithm>
#include <chrono>
#include <vector>

namespace stowage {

// Wall time since construction.
class Stopwatch {
 public:
  double nanoseconds() const {
    return std::chrono::duration<double, std::nano>(Clock::now() - start_)
        .count();
  }
  double seconds() const { return nanoseconds() / 1e9; }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

// Of an even count, the greater of the middle two. `values` is not empty.
inline double Median(std::vector<double> values) {
  const auto middle = values.begin() + values.size() / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace stowage

#endif  // STOWAGE_TOOLS_TIMING_H_
