// Placed handles, resizing, compacting, and sleep groups.

#include <utility>

#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/placement.h"
#include "stowage/integrations/c/pool.h"
#include "stowage/integrations/c/storage.h"

namespace stowage::c {
namespace {

absl::Status SleepInto(SleepGroup& group, const MemoryPool* pool) {
  // A wrong pool is refused even if there is nothing to keep.
  STOWAGE_RETURN_IF_ERROR(
      WithStorageOf(pool, [](Storage&) { return absl::OkStatus(); }));
  return group.SleepInto([&](uint64_t size) -> absl::StatusOr<Buffer> {
    Buffer made;
    STOWAGE_RETURN_IF_ERROR(
        WithStorageOf(pool, [&](Storage& storage) -> absl::Status {
          STOWAGE_ASSIGN_OR_RETURN(made, storage.AllocBuffer(size));
          return absl::OkStatus();
        }));
    return made;
  });
}

}  // namespace
}  // namespace stowage::c

using stowage::c::Deliver;
using stowage::c::Guard;
using stowage::c::RequireCuda;

stowage_status stowage_alloc_placed(stowage_storage* storage, uint64_t size,
                                    const stowage_placement* placement,
                                    stowage_handle* handle) {
  return Guard([&] {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "takes no placement"));
    STOWAGE_REQUIRE(placement);
    STOWAGE_REQUIRE(handle);
    return Deliver(storage->cuda->Alloc(size, stowage::c::FromC(*placement)),
                   *handle);
  });
}

stowage_status stowage_resize(stowage_storage* storage, uint64_t id,
                              uint64_t size, stowage_handle* handle) {
  return Guard([&] {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "resizes no buffer"));
    STOWAGE_REQUIRE(handle);
    return Deliver(storage->cuda->Resize({id}, size), *handle);
  });
}

stowage_status stowage_compact(stowage_storage* storage) {
  return Guard([&] {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "moves no buffer"));
    return storage->cuda->Compact();
  });
}

stowage_status stowage_keep_in_place(stowage_storage* storage, uint64_t id) {
  return Guard([&] {
    STOWAGE_RETURN_IF_ERROR(RequireCuda(storage, "moves no buffer"));
    return storage->cuda->KeepInPlace({id});
  });
}

stowage_status stowage_sleep_group_create(int device, const char* label,
                                          stowage_sleep_group** group) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(label);
    STOWAGE_REQUIRE(group);
    STOWAGE_ASSIGN_OR_RETURN(auto* const home, stowage::c::OpenDevice(device));
    STOWAGE_ASSIGN_OR_RETURN(auto made,
                             stowage::SleepGroup::Create(*home, label));
    *group = new stowage_sleep_group{std::move(made)};
    return absl::OkStatus();
  });
}

void stowage_sleep_group_destroy(stowage_sleep_group* group) { delete group; }

stowage_status stowage_sleep(stowage_sleep_group* group,
                             stowage_pool* keep_in) {
  return Guard([&] {
    STOWAGE_REQUIRE(group);
    if (keep_in == nullptr) return group->shared->Sleep(nullptr);
    const auto* pool = &stowage::c::PoolOf(keep_in);
    if (pool == &group->shared->device().pool()) {
      return stowage::MakeError(
          stowage::ErrorKind::kInvalidArgument,
          "the group would stay on its device: keep it in the pinned, system "
          "or disk pool");
    }
    return stowage::c::SleepInto(*group->shared, pool);
  });
}

stowage_status stowage_wake(stowage_sleep_group* group) {
  return Guard([&] {
    STOWAGE_REQUIRE(group);
    return group->shared->Wake();
  });
}

stowage_status stowage_is_asleep(const stowage_sleep_group* group,
                                 int* asleep) {
  return Guard([&] {
    STOWAGE_REQUIRE(group);
    STOWAGE_REQUIRE(asleep);
    *asleep = group->shared->asleep() ? 1 : 0;
    return absl::OkStatus();
  });
}
