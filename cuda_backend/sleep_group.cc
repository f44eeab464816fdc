#include "stowage/cuda_backend/sleep_group.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/annex.h"
#include "stowage/runtime/pool/page_pool.h"

namespace stowage {
namespace {

absl::Status WithCopier(const Context& context,
                        absl::FunctionRef<absl::Status(Copier&)> copy) {
  return RunOnOwnStream(context, [&](CUstream stream) -> absl::Status {
    STOWAGE_ASSIGN_OR_RETURN(const auto copier,
                             Copier::Create(context.device(), stream));
    absl::Status status = copy(*copier);
    status.Update(copier->Wait());
    return status;
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<SleepGroup>> SleepGroup::Create(
    std::shared_ptr<CudaDevice> device, std::string label) {
  if (device == nullptr) {
    return MakeError(ErrorKind::kInvalidArgument, "the device is null");
  }
  STOWAGE_ASSIGN_OR_RETURN(PagePool * pool, device->VirtualPool());
  Annex& annex = pool->OpenAnnex(Annex::Use::kPrivate, label);
  return std::unique_ptr<SleepGroup>(
      new SleepGroup(std::move(device), std::move(label), annex));
}

SleepGroup::SleepGroup(std::shared_ptr<CudaDevice> device, std::string label,
                       Annex& annex)
    : GroupPlace(std::move(device), annex), label_(std::move(label)) {}

SleepGroup::~SleepGroup() { annex_.Close(); }

bool SleepGroup::asleep() const { return annex_.asleep(); }

Buffer SleepGroup::OnDevice(Range page) const {
  const Context& context = device_->context();
  return Buffer::Unowned({page.begin, page.size(),
                          StorageKind::Device(context.device()),
                          context.handle()});
}

// A handler that runs within a Sleep or a Wake must not wait for another: that
// one's handler may be waiting for this group.
absl::Status SleepGroup::InTurn(absl::FunctionRef<absl::Status()> change) {
  if (InForkedChild()) return ForkedChildError();
  static thread_local int depth = 0;
  std::unique_lock lock(mutex_, std::defer_lock);
  if (depth == 0) {
    lock.lock();
  } else if (!lock.try_lock() || busy_) {
    return MakeError(ErrorKind::kAsleep,
                     "an out-of-memory handler cannot interrupt a group's "
                     "Sleep or Wake");
  }
  ++depth;
  busy_ = true;
  const absl::Cleanup done = [&] {
    busy_ = false;
    --depth;
  };
  return change();
}

absl::StatusOr<std::shared_ptr<void>> SleepGroup::KeepAwake() {
  if (InForkedChild()) return ForkedChildError();
  std::unique_lock lock(users_mutex_);
  if (falling_asleep_ || asleep()) {
    return MakeError(ErrorKind::kAsleep,
                     absl::StrCat("the group \"", label_, "\" is asleep"));
  }
  ++users_;
  lock.unlock();
  return std::shared_ptr<void>(this, [this](void*) {
    const std::lock_guard leaving(users_mutex_);
    if (--users_ == 0) user_left_.notify_all();
  });
}

absl::Status SleepGroup::Sleep(Storage* keep_in) {
  if (keep_in == nullptr) return FallAsleep(nullptr);
  return SleepInto([&](uint64_t size) -> absl::StatusOr<Buffer> {
    return keep_in->AllocBuffer(size);
  });
}

absl::Status SleepGroup::SleepInto(Allocate allocate) {
  return FallAsleep(&allocate);
}

absl::Status SleepGroup::FallAsleep(const Allocate* allocate) {
  return InTurn([&]() -> absl::Status {
    std::unique_lock users(users_mutex_);
    falling_asleep_ = true;
    user_left_.wait(users, [&] { return users_ == 0; });
    users.unlock();
    const absl::Cleanup settled = [&] {
      users.lock();
      falling_asleep_ = false;
    };
    bool asleep = annex_.asleep();
    STOWAGE_ASSIGN_OR_RETURN(const std::vector<Range> pages, annex_.Freeze());
    const absl::Cleanup unfreeze = [&] { annex_.Unfreeze(asleep); };
    if (!asleep && allocate != nullptr) {
      STOWAGE_ASSIGN_OR_RETURN(kept_, Save(pages, *allocate));
    }
    asleep = true;
    return annex_.Vacate();
  });
}

absl::StatusOr<SleepGroup::Contents> SleepGroup::Save(
    const std::vector<Range>& pages, Allocate allocate) const {
  Contents contents;
  STOWAGE_RETURN_IF_ERROR(
      WithCopier(device_->context(), [&](Copier& copier) -> absl::Status {
        for (const Range page : pages) {
          STOWAGE_ASSIGN_OR_RETURN(contents[page.begin], allocate(page.size()));
          STOWAGE_RETURN_IF_ERROR(
              copier.Copy(contents[page.begin], OnDevice(page)));
        }
        return absl::OkStatus();
      }));
  return contents;
}

absl::Status SleepGroup::Wake() {
  return InTurn([&]() -> absl::Status {
    if (!annex_.asleep()) return absl::OkStatus();
    STOWAGE_ASSIGN_OR_RETURN(const std::vector<Range> pages, annex_.Freeze());
    absl::Status status = Restore(pages);
    if (status.ok()) {
      kept_.clear();
    } else {
      annex_.Vacate().IgnoreError();
    }
    annex_.Unfreeze(!status.ok());
    return status;
  });
}

absl::Status SleepGroup::Restore(const std::vector<Range>& pages) {
  return WithCopier(device_->context(), [&](Copier& copier) {
    return annex_.Refill(pages, [&](Range page) {
      const auto kept = kept_.find(page.begin);
      return kept == kept_.end() ? absl::OkStatus()
                                 : copier.Copy(OnDevice(page), kept->second);
    });
  });
}

}  // namespace stowage
