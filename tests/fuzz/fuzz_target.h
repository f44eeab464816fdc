// The model test's operations as a libFuzzer target: `./dev fuzz [SECONDS]`.

#ifndef STOWAGE_TESTS_FUZZ_FUZZ_TARGET_H_
#define STOWAGE_TESTS_FUZZ_FUZZ_TARGET_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "stowage/tests/model/program.h"

namespace stowage::model {

// Three bytes for the machine, then six for each operation: its verb, stream
// and pick, and a 16-bit value and how far to shift it. Any bytes will do.
Program DecodeProgram(absl::Span<const uint8_t> bytes);

}  // namespace stowage::model

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv);

// On a fault, prints it with a test to paste, and aborts.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

#endif  // STOWAGE_TESTS_FUZZ_FUZZ_TARGET_H_
