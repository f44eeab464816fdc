// Assertions on absl::Status and absl::StatusOr that print the error.

#ifndef STOWAGE_TESTS_SUPPORT_STATUS_MACROS_H_
#define STOWAGE_TESTS_SUPPORT_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/runtime/error.h"

namespace stowage::test {

inline absl::Status StatusOf(absl::Status status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a status or a StatusOr whose error is of `kind`, and whose message
// holds `text`.
MATCHER_P2(FailsWith, kind, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "which is " << KindOf(status) << ": " << status.message();
  return KindOf(status) == kind &&
         status.message().find(text) != absl::string_view::npos;
}

inline auto FailsWith(ErrorKind kind) { return FailsWith(kind, ""); }

}  // namespace stowage::test

#define EXPECT_OK(result) \
  EXPECT_EQ(::stowage::test::StatusOf(result), ::absl::OkStatus())
#define ASSERT_OK(result) \
  ASSERT_EQ(::stowage::test::StatusOf(result), ::absl::OkStatus())

// ASSERT_OK_AND_ASSIGN(const StorageHandle handle, storage.Alloc(size));
#define ASSERT_OK_AND_ASSIGN(target, result) \
  STOWAGE_ASSERT_OK_AND_ASSIGN(STOWAGE_TEST_NAME(__LINE__), target, result)

#define STOWAGE_TEST_NAME(line) STOWAGE_TEST_PASTE(result_on_line_, line)
#define STOWAGE_TEST_PASTE(first, second) first##second
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarators.
#define STOWAGE_ASSERT_OK_AND_ASSIGN(name, target, result) \
  auto name = (result);                                    \
  ASSERT_TRUE(name.ok()) << #result ": " << name.status(); \
  target = *std::move(name)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // STOWAGE_TESTS_SUPPORT_STATUS_MACROS_H_
