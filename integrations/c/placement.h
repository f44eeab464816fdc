#ifndef STOWAGE_INTEGRATIONS_C_PLACEMENT_H_
#define STOWAGE_INTEGRATIONS_C_PLACEMENT_H_

#include <memory>

#include "stowage/cuda_backend/placement.h"
#include "stowage/cuda_backend/sleep_group.h"
#include "stowage/integrations/c/stowage.h"

struct stowage_sleep_group {
  // With the graph heaps and the stowage_buffers in it.
  std::shared_ptr<stowage::SleepGroup> shared;
};

namespace stowage::c {

inline Placement FromC(const stowage_placement& placement) {
  return {.max_size = placement.max_size,
          .group = placement.group ? placement.group->shared.get() : nullptr,
          .shareable = placement.shareable != 0};
}

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_PLACEMENT_H_
