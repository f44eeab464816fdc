#include "stowage/cuda_backend/shared_buffer.h"

#include <algorithm>
#include <utility>

namespace stowage {

SharedBuffer::SharedBuffer(std::shared_ptr<Pool> pool,
                           std::shared_ptr<Arena> arena,
                           const Allocation& allocation, uint64_t stream_key,
                           std::shared_ptr<Arena> owner, uint64_t capture)
    : Lease(std::move(pool), std::move(arena), allocation, stream_key),
      capture_(capture),
      owner_(std::move(owner)),
      uses_{{owner_, nullptr}},
      last_user_(owner_.get()),
      owner_may_replay_(capture != 0) {}

std::vector<SharedBuffer::Use> SharedBuffer::UsesAheadOf(const Arena& user,
                                                         uint64_t capture) {
  const std::lock_guard lock(mutex_);
  std::vector<Use> ahead;
  // A wait that went into a graph did not hold up the stream itself.
  const bool has_waited =
      last_user_ == &user && (last_capture_ == 0 || last_capture_ == capture);
  if (has_waited &&
      (!owner_may_replay_ || &user == owner_.get() || capture != 0)) {
    return ahead;
  }
  std::copy_if(uses_.begin(), uses_.end(), std::back_inserter(ahead),
               [&](const Use& use) { return use.user.get() != &user; });
  return ahead;
}

void SharedBuffer::BeginUse(const std::shared_ptr<Arena>& user,
                            uint64_t capture) {
  const std::lock_guard lock(mutex_);
  // A long-lived buffer must not collect every stream that ever borrowed it.
  std::erase_if(uses_, [&](const Use& use) {
    return use.fence != nullptr && (use.user == user || use.fence->Passed());
  });
  if (std::none_of(uses_.begin(), uses_.end(),
                   [&](const Use& use) { return use.user == user; })) {
    uses_.push_back({user, nullptr});
  }
  if (last_user_ != user.get() || last_capture_ != 0) last_capture_ = capture;
  last_user_ = user.get();
  owner_may_replay_ |= capture != 0;
}

void SharedBuffer::EndUse(const Arena& user, FencePtr fence) {
  const std::lock_guard lock(mutex_);
  const auto use = std::find_if(uses_.begin(), uses_.end(), [&](const Use& u) {
    return u.user.get() == &user;
  });
  if (use != uses_.end()) use->fence = std::move(fence);
  // Its work may have come after a later Get's wait for it.
  if (last_user_ != &user) last_user_ = nullptr;
}

void SharedBuffer::ExpectReplays() {
  const std::lock_guard lock(mutex_);
  owner_may_replay_ = true;
}

bool SharedBuffer::IsBackWithOwner() {
  const std::lock_guard lock(mutex_);
  return last_user_ == owner_.get() && last_capture_ == 0 &&
         std::all_of(uses_.begin() + 1, uses_.end(),
                     [](const Use& use) { return use.fence != nullptr; });
}

void SharedBuffer::Record(Recorded stream) {
  const std::lock_guard lock(mutex_);
  std::erase_if(recorded_,
                [&](const Recorded& r) { return r.user == stream.user; });
  recorded_.push_back(std::move(stream));
}

std::vector<SharedBuffer::Recorded> SharedBuffer::TakeRecorded() {
  const std::lock_guard lock(mutex_);
  return std::exchange(recorded_, {});
}

}  // namespace stowage
