#include "stowage/cuda_backend/check/checked_mode.h"

#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/check/write_checker.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

WriteChecker* CheckerOf(Pool& pool) {
  return static_cast<WriteChecker*>(pool.broker());
}

// Most pools are never destroyed, so their last check is made here.
class ExitChecks {
 public:
  static ExitChecks& Get() {
    static auto* const checks = new ExitChecks;
    return *checks;
  }

  void Add(std::weak_ptr<Pool> pool) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pools_, [](const auto& old) { return old.expired(); });
    pools_.push_back(std::move(pool));
  }

 private:
  // The driver is loaded by now, so it shuts down only after this has run.
  ExitChecks() {
    std::atexit([] { Get().Run(); });
  }

  void Run() {
    if (InForkedChild()) return;
    std::unique_lock lock(mutex_);
    const std::vector<std::weak_ptr<Pool>> pools = pools_;
    lock.unlock();
    for (const std::weak_ptr<Pool>& weak : pools) {
      if (const auto pool = weak.lock()) CheckerOf(*pool)->CheckAtTheEnd();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Pool>> pools_;
};

absl::StatusOr<bool> IsAskedFor() {
  const char* value = std::getenv("STOWAGE_CHECK");  // NOLINT: never set here.
  bool asked = false;
  if (value == nullptr || *value == '\0' || absl::SimpleAtob(value, &asked)) {
    return asked;
  }
  return MakeError(
      ErrorKind::kInvalidArgument,
      absl::StrCat("STOWAGE_CHECK is \"", value, "\", but must be 1 or 0"));
}

}  // namespace

absl::Status ApplyCheckedMode(const Context& context, Pool& pool) {
  STOWAGE_ASSIGN_OR_RETURN(const bool asked, IsAskedFor());
  if (!asked) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(auto poisoner, Poisoner::Create(context));
  pool.SetBroker(std::make_unique<WriteChecker>(pool, std::move(poisoner)));
  ExitChecks::Get().Add(pool.weak_from_this());
  return absl::OkStatus();
}

absl::Status CheckWritesIn(Pool& pool) {
  if (InForkedChild()) return ForkedChildError();
  if (WriteChecker* checker = CheckerOf(pool)) return checker->Check();
  return MakeError(ErrorKind::kUnavailable,
                   "writes are not being checked: set STOWAGE_CHECK=1 before "
                   "the device's pool is made");
}

}  // namespace stowage
