#ifndef STOWAGE_TESTS_MODEL_SYSTEM_EMBEDDER_H_
#define STOWAGE_TESTS_MODEL_SYSTEM_EMBEDDER_H_

#include "stowage/tests/model/program.h"

namespace stowage::model {

// Runs the verbs that apply to system memory, with a sibling storage for each
// stream, and fails the running test if the library misbehaves.
void RunOnSystemMemory(const Program& program);

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_SYSTEM_EMBEDDER_H_
