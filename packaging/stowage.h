/* All of Stowage's C interface, under a short name. */

#ifndef STOWAGE_PACKAGING_STOWAGE_H_
#define STOWAGE_PACKAGING_STOWAGE_H_

#include "stowage/integrations/c/stowage.h"

#endif /* STOWAGE_PACKAGING_STOWAGE_H_ */
