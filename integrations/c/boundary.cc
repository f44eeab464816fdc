#include "stowage/integrations/c/boundary.h"

#include <pthread.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace stowage::c {
namespace {

static_assert(STOWAGE_OTHER_ERROR == static_cast<int>(ErrorKind::kOther));
static_assert(STOWAGE_ASLEEP == static_cast<int>(ErrorKind::kAsleep));
static_assert(STOWAGE_STRAY_WRITE == static_cast<int>(ErrorKind::kStrayWrite));

constexpr stowage_error kNoError = {STOWAGE_OK, 0, 0, ""};

// It has no destructor, so calls may still fail while a thread or the process
// is ending.
constinit thread_local stowage_error last_error = kNoError;

// Keeps a copy of `text` until this thread keeps another or ends.
const char* KeepMessage(absl::string_view text) {
  static const pthread_key_t key = [] {
    pthread_key_t created = 0;
    const auto release = [](void* message) {
      last_error = kNoError;
      std::free(message);
    };
    // Every call refuses a key past the last one.
    return pthread_key_create(&created, release) == 0 ? created
                                                      : ~pthread_key_t{0};
  }();
  void* previous = pthread_getspecific(key);
  char* copy = strndup(text.data(), text.size());
  if (copy == nullptr || pthread_setspecific(key, copy) != 0) {
    std::free(copy);
    return "the host has no room left for this error's message";
  }
  std::free(previous);
  return copy;
}

}  // namespace

absl::Status NullError(const char* argument) {
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("the argument `", argument, "` is null"));
}

stowage_status Report(const absl::Status& failure) {
  const std::optional<NativeCode> code = NativeCodeOf(failure);
  const auto code_in = [&](NativeCode::Domain domain) {
    return code && code->domain == domain ? code->value : 0;
  };
  last_error = {static_cast<stowage_status>(KindOf(failure)),
                code_in(NativeCode::Domain::kCuda),
                code_in(NativeCode::Domain::kErrno),
                KeepMessage(failure.message())};
  return last_error.kind;
}

stowage_status ReportCurrentException() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    last_error = {STOWAGE_OUT_OF_MEMORY, 0, ENOMEM,
                  "the host is out of memory"};
  } catch (const std::exception& exception) {
    last_error = {STOWAGE_OTHER_ERROR, 0, 0, KeepMessage(exception.what())};
  } catch (...) {
    last_error = {STOWAGE_OTHER_ERROR, 0, 0, "an unknown exception was thrown"};
  }
  return last_error.kind;
}

}  // namespace stowage::c

stowage_error stowage_last_error() { return stowage::c::last_error; }

void stowage_clear_error() { stowage::c::last_error = stowage::c::kNoError; }
