#ifndef STOWAGE_TESTS_SCENARIOS_LEAKS_H_
#define STOWAGE_TESTS_SCENARIOS_LEAKS_H_

#include <chrono>
#include <thread>

#include "absl/functional/function_ref.h"
#include "stowage/runtime/pool/graveyard.h"
#include "stowage/tests/support/cuda_test.h"

namespace stowage::test {

// Returns once `done()`, or after so long that it never will be. The driver's
// thread reports a graph's end in its own time.
inline void Await(absl::FunctionRef<bool()> done) {
  if (!OnRealGpu()) fake::FinishAllWork();
  for (int tries = 0; tries < 50 && !done(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

inline void ExpectNoLeakSince(const DriverUsage& before) {
  Await([&] {
    SweepGraveyard();
    return CurrentUsage() == before;
  });
  EXPECT_EQ(CurrentUsage(), before) << "a leak";
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SCENARIOS_LEAKS_H_
