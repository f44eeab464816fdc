// The functions on pools.

#include "stowage/integrations/c/pool.h"

#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/integrations/c/devices.h"
#include "stowage/integrations/c/storage.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/memory_pool.h"

namespace {

using stowage::MemoryPool;
using stowage::c::Guard;

static_assert(STOWAGE_NO_LIMIT == stowage::kNoLimit);

template <typename Body>
stowage_status OnPool(stowage_pool* pool, Body body) {
  return Guard([&] {
    STOWAGE_REQUIRE(pool);
    return body(stowage::c::PoolOf(pool));
  });
}

}  // namespace

stowage_status stowage_device_pool(int device, stowage_pool** pool) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(pool);
    STOWAGE_ASSIGN_OR_RETURN(auto* const home, stowage::c::OpenDevice(device));
    *pool = stowage::c::ToC(home->pool());
    return absl::OkStatus();
  });
}

stowage_status stowage_storage_pool(stowage_storage* storage,
                                    stowage_pool** pool) {
  return Guard([&] {
    STOWAGE_REQUIRE(storage);
    STOWAGE_REQUIRE(pool);
    *pool = stowage::c::ToC(storage->storage->pool());
    return absl::OkStatus();
  });
}

stowage_status stowage_pool_statistics(stowage_pool* pool,
                                       stowage_statistics* statistics) {
  return OnPool(pool, [&](MemoryPool& self) {
    STOWAGE_REQUIRE(statistics);
    const stowage::Statistics now = self.statistics();
    *statistics = {.live_bytes = now.live_bytes,
                   .pending_bytes = now.pending_bytes,
                   .padding_bytes = now.padding_bytes,
                   .held_bytes = now.held_bytes,
                   .peak_live_bytes = now.peak_live_bytes,
                   .peak_held_bytes = now.peak_held_bytes,
                   .allocations = now.allocations,
                   .remaps = now.remaps,
                   .driver_calls = now.driver_calls};
    return absl::OkStatus();
  });
}

stowage_status stowage_pool_reset_peaks(stowage_pool* pool) {
  return OnPool(pool, [](MemoryPool& self) {
    self.ResetPeaks();
    return absl::OkStatus();
  });
}

stowage_status stowage_pool_set_limit(stowage_pool* pool, uint64_t bytes) {
  return OnPool(pool, [&](MemoryPool& self) { return self.SetLimit(bytes); });
}

stowage_status stowage_pool_limit(stowage_pool* pool, uint64_t* bytes) {
  return OnPool(pool, [&](MemoryPool& self) {
    STOWAGE_REQUIRE(bytes);
    *bytes = self.limit();
    return absl::OkStatus();
  });
}

stowage_status stowage_pool_preallocate(stowage_pool* pool, uint64_t bytes) {
  return OnPool(pool,
                [&](MemoryPool& self) { return self.Preallocate(bytes); });
}

stowage_status stowage_pool_trim(stowage_pool* pool) {
  return OnPool(pool, [](MemoryPool& self) { return self.Trim(); });
}

stowage_status stowage_pool_set_out_of_memory_handler(
    stowage_pool* pool, stowage_out_of_memory_handler handler,
    void* user_data) {
  return OnPool(pool, [&](MemoryPool& self) {
    if (handler == nullptr) {
      self.SetOutOfMemoryHandler(nullptr);
    } else {
      self.SetOutOfMemoryHandler([=](uint64_t size) {
        bool again = false;
        stowage::c::WithStoragesReleased(
            [&] { again = handler(size, user_data) != 0; });
        return again;
      });
    }
    return absl::OkStatus();
  });
}
