#ifndef STOWAGE_RUNTIME_POOL_GRAVEYARD_H_
#define STOWAGE_RUNTIME_POOL_GRAVEYARD_H_

#include <memory>

namespace stowage {

// Keeps `object` until the next SweepGraveyard. For a thread that may not run
// its destructor, such as one of the driver's.
void Bury(std::shared_ptr<void> object);

// Drops what was buried, and returns whether there was any. The caller holds no
// lock.
bool SweepGraveyard();

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_GRAVEYARD_H_
