// Runs programs on the fake driver. InstallTestDriver must have been called.

#ifndef STOWAGE_TESTS_MODEL_RUN_H_
#define STOWAGE_TESTS_MODEL_RUN_H_

#include <string>

#include "absl/types/span.h"
#include "stowage/tests/model/program.h"

namespace stowage::model {

// The first thing that goes wrong, or "". In the end nothing may be left of
// what the library took from the driver. A program gives the same answer each
// time.
std::string FaultOf(const Program& program);

// The same for a thread per program, all on the first program's machine, which
// does not have system memory.
std::string FaultOfThreads(absl::Span<const Program> programs);

// Leaves out operations for as long as a fault remains, and returns that fault
// and a test to paste into regression_test.cc.
std::string ShrinkAndDescribe(Program program);

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_RUN_H_
