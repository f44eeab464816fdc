#include "stowage/tests/model/program.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <ostream>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"

namespace stowage::model {
namespace {

using enum Verb;

constexpr std::array kVerbNames = {
#define STOWAGE_NAME(name, weight) "k" #name,
    STOWAGE_MODEL_VERBS(STOWAGE_NAME)
#undef STOWAGE_NAME
};
constexpr std::array kMemoryNames = {"kVirtual", "kDriverPool", "kSystem"};

// Each verb as many times as it is likely.
std::vector<Verb> DrawVerbs(std::mt19937_64& random) {
  constexpr std::array kFactors = {0, 0, 1, 1, 1, 4};
  std::vector<Verb> verbs;
  for (size_t i = 0; i < kVerbWeights.size(); ++i) {
    const auto verb = static_cast<Verb>(i);
    const int factor =
        verb == kEndCapture ? 1 : kFactors[random() % kFactors.size()];
    verbs.insert(verbs.end(), kVerbWeights[i] * factor, verb);
  }
  // Enough frees that the buffers level off, or grow only slowly.
  const uint64_t allocations = 8 + std::ranges::count(verbs, kAlloc) +
                               std::ranges::count(verbs, kMalloc);
  verbs.insert(verbs.end(), 8, random() % 2 == 0 ? kAlloc : kMalloc);
  verbs.insert(verbs.end(), allocations * (6 + random() % 5) / 10, kFree);
  return verbs;
}

bool TakesASize(Verb verb) {
  constexpr std::array kSized = {kAlloc,         kMalloc,       kSetLimit,
                                 kPreallocate,   kAllocSleeper, kAllocGrowable,
                                 kAllocShareable};
  return std::ranges::count(kSized, verb) > 0;
}

// From 0 to 512 MiB, often on or next to a power of two.
uint32_t DrawSize(std::mt19937_64& random, uint64_t least_log2,
                  uint64_t most_log2) {
  const uint64_t scale =
      uint64_t{1} << (least_log2 + random() % (most_log2 - least_log2 + 1));
  if (random() % 64 == 0) return 0;
  return random() % 4 == 0 ? scale + random() % 3 - 1 : 1 + random() % scale;
}

}  // namespace

Program RandomProgram(uint64_t seed, int length) {
  constexpr std::array kMemories = {
      Memory::kVirtual,    Memory::kVirtual,    Memory::kVirtual,
      Memory::kVirtual,    Memory::kVirtual,    Memory::kVirtual,
      Memory::kDriverPool, Memory::kDriverPool, Memory::kSystem};
  std::mt19937_64 random(seed);
  Program program{.memory = kMemories[random() % kMemories.size()],
                  .card_mib = uint32_t{32} << random() % 10,
                  .schedule = static_cast<uint32_t>(random() % 1000),
                  .checked = random() % 5 == 0};
  std::vector<Verb> verbs = DrawVerbs(random);
  std::vector<uint8_t> streams(2 + random() % 6);
  for (uint8_t& stream : streams) stream = random() % kStreams;
  uint64_t most_log2 = 18 + random() % 12;
  uint64_t least_log2 = random() % 2 == 0 ? 0 : most_log2 - random() % 6;
  uint64_t picks = uint64_t{2} << random() % 8;

  // A full card of scattered pages that is never trimmed collects aliases,
  // until some must go.
  if (random() % 4 == 0) {
    program.card_mib = 256;
    least_log2 = 21;
    most_log2 = 25;
    picks = 64;
    std::erase(verbs, kTrim);
    std::erase(verbs, kSetLimit);
  }

  for (const uint8_t stream : streams) {
    if (random() % 3 == 0) program.operations.push_back({kStall, stream, 0, 1});
  }
  Operation operation;
  while (std::ssize(program.operations) < length) {
    operation.verb = verbs[random() % verbs.size()];
    if (random() % 2 == 0) {
      operation.stream = streams[random() % streams.size()];
    }
    operation.pick = random() % picks;
    operation.value = TakesASize(operation.verb)
                          ? DrawSize(random, least_log2, most_log2)
                          : random() % 4096;
    program.operations.push_back(operation);
  }
  return program;
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  out << absl::StreamFormat("{Memory::%s, %d, %d, {\n",
                            kMemoryNames[static_cast<int>(program.memory)],
                            program.card_mib, program.schedule);
  for (const auto& [verb, stream, pick, value] : program.operations) {
    out << absl::StreamFormat("      {%s, %d, %d, %d},\n",
                              kVerbNames[static_cast<int>(verb)], stream, pick,
                              value);
  }
  return out << (program.checked ? "  }, /*checked=*/true}" : "  }}");
}

}  // namespace stowage::model
