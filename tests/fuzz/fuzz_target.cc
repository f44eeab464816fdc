#include "stowage/tests/fuzz/fuzz_target.h"

#include <cstdlib>
#include <iostream>

#include "stowage/tests/model/run.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {

Program DecodeProgram(absl::Span<const uint8_t> bytes) {
  constexpr size_t kHeaderSize = 3;
  constexpr size_t kOperationSize = 6;
  if (bytes.size() < kHeaderSize) return {};
  Program program{.memory = static_cast<Memory>(bytes[0] % 3),
                  .card_mib = uint32_t{16} << bytes[1] % 11,
                  .schedule = bytes[2],
                  .checked = bytes[0] / 3 % 4 == 3};
  for (bytes.remove_prefix(kHeaderSize); bytes.size() >= kOperationSize;
       bytes.remove_prefix(kOperationSize)) {
    const uint32_t value = bytes[3] | bytes[4] << 8;
    program.operations.push_back(
        {static_cast<Verb>(bytes[0] % kVerbWeights.size()), bytes[1], bytes[2],
         value << bytes[5] % 14});
  }
  return program;
}

}  // namespace stowage::model

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  stowage::test::InstallTestDriver();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto program = stowage::model::DecodeProgram({data, size});
  if (stowage::model::FaultOf(program).empty()) return 0;
  std::cerr << stowage::model::ShrinkAndDescribe(program);
  std::abort();
}
