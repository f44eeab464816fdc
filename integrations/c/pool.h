// A stowage_pool* is a MemoryPool* by another name.

#ifndef STOWAGE_INTEGRATIONS_C_POOL_H_
#define STOWAGE_INTEGRATIONS_C_POOL_H_

#include "stowage/integrations/c/stowage.h"
#include "stowage/runtime/memory_pool.h"

namespace stowage::c {

inline MemoryPool& PoolOf(stowage_pool* pool) {
  return *reinterpret_cast<MemoryPool*>(pool);
}

inline stowage_pool* ToC(MemoryPool& pool) {
  return reinterpret_cast<stowage_pool*>(&pool);
}

}  // namespace stowage::c

#endif  // STOWAGE_INTEGRATIONS_C_POOL_H_
