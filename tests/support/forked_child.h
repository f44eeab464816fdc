#ifndef STOWAGE_TESTS_SUPPORT_FORKED_CHILD_H_
#define STOWAGE_TESTS_SUPPORT_FORKED_CHILD_H_

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"

namespace stowage::test {

// Runs `body` in a fork of this process. The test fails if `body` does, or if
// the child crashes.
inline void ExpectPassesInForkedChild(absl::FunctionRef<void()> body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) {
    body();
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0) << "the forked child failed";
}

}  // namespace stowage::test

#endif  // STOWAGE_TESTS_SUPPORT_FORKED_CHILD_H_
