#include "stowage/runtime/buffer/buffer.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/pool/fork.h"

namespace stowage {

struct Buffer::Whole {
  using Entry = std::pair<std::string, std::unique_ptr<Registration>>;

  Whole(const Region& region, const std::type_info& type, BufferTraits traits)
      : region(region), type(type), traits(traits) {}

  ~Whole() {
    for (; !registrations.empty(); registrations.pop_back()) {
      // A forked child would end what its parent still relies on.
      if (process.inherited()) {
        std::ignore = registrations.back().second.release();
      }
    }
  }

  auto Find(absl::string_view name) {
    return std::find_if(registrations.begin(), registrations.end(),
                        [&](const Entry& e) { return e.first == name; });
  }

  const Region region;
  const std::type_info& type;
  const BufferTraits traits;
  const ProcessMark process;
  std::shared_ptr<Whole> outer;
  std::shared_ptr<void> owner;
  std::mutex mutex;
  std::vector<Entry> registrations;
};

Buffer::Buffer(const Region& region, std::shared_ptr<void> owner,
               const std::type_info& type, BufferTraits traits,
               const Buffer* outer)
    : whole_(std::make_shared<Whole>(region, type, traits)), region_(region) {
  whole_->owner = std::move(owner);
  if (outer != nullptr) whole_->outer = outer->whole_;
}

Buffer::Buffer(UniqueBuffer&& unique) {
  const Region region = unique.region();
  const BufferTraits traits = unique.traits();
  *this = Own(region, std::move(unique), traits);
}

BufferTraits Buffer::traits() const {
  return whole_ != nullptr ? whole_->traits : BufferTraits();
}

const void* Buffer::OwnerIf(const std::type_info& type) const {
  return whole_ != nullptr && whole_->type == type ? whole_->owner.get()
                                                   : nullptr;
}

absl::StatusOr<Buffer> Buffer::Slice(uint64_t start, uint64_t bytes) const {
  Buffer view = *this;
  STOWAGE_ASSIGN_OR_RETURN(view.region_, region_.Slice(start, bytes));
  return view;
}

absl::Status Buffer::CheckWritable() const {
  if (!traits().read_only) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat(region_.ToString(), " is read-only"));
}

absl::Status Buffer::CheckSpan(uint64_t unit, uint64_t alignment,
                               bool writes) const {
  std::string fault;
  if (!kind().cpu_reachable()) {
    fault = " is out of the CPU's reach";
  } else if (region_.address % alignment != 0) {
    fault = absl::StrCat(" is not aligned to ", alignment, " bytes");
  } else if (size() % unit != 0) {
    fault = absl::StrCat(" is not a whole number of ", unit, "-byte values");
  } else {
    return writes ? CheckWritable() : absl::OkStatus();
  }
  return MakeError(ErrorKind::kInvalidArgument, region_.ToString() + fault);
}

absl::Status Buffer::Register(absl::string_view name, Registrar make) const {
  if (whole_ == nullptr) {
    return MakeError(ErrorKind::kInvalidArgument, "the buffer has no memory");
  }
  const std::lock_guard lock(whole_->mutex);
  if (whole_->Find(name) != whole_->registrations.end()) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        absl::StrCat("the buffer is already registered as \"", name, "\""));
  }
  STOWAGE_ASSIGN_OR_RETURN(auto registration, make(whole_->region));
  whole_->registrations.emplace_back(name, std::move(registration));
  return absl::OkStatus();
}

Registration* Buffer::FindRegistration(absl::string_view name) const {
  for (Whole* whole = whole_.get(); whole != nullptr;
       whole = whole->outer.get()) {
    const std::lock_guard lock(whole->mutex);
    const auto found = whole->Find(name);
    if (found != whole->registrations.end()) return found->second.get();
  }
  return nullptr;
}

bool Buffer::Deregister(absl::string_view name) const {
  if (whole_ == nullptr) return false;
  const std::lock_guard lock(whole_->mutex);
  const auto found = whole_->Find(name);
  if (found == whole_->registrations.end()) return false;
  whole_->registrations.erase(found);
  return true;
}

}  // namespace stowage
