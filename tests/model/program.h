// What the model test runs: a machine, and a list of typed operations on it.
//
// Every list is a valid program, because an operation that the rules of the
// library do not allow at its point does nothing. So a program can be drawn at
// random, mutated by a fuzzer, or shrunk by leaving operations out.

#ifndef STOWAGE_TESTS_MODEL_PROGRAM_H_
#define STOWAGE_TESTS_MODEL_PROGRAM_H_

#include <array>
#include <cstdint>
#include <ostream>
#include <vector>

// X(name, how often it is drawn). The comments say what `value` means.
#define STOWAGE_MODEL_VERBS(X)                                                 \
  X(Alloc, 120)        /* A handle, which is then written. Its size. */        \
  X(Malloc, 80)        /* The same for a pointer. */                           \
  X(Write, 40)         /* A new pattern. The way to launch. */                 \
  X(Check, 80)         /* A slice. Its bounds and the way to launch. */        \
  X(Free, 0)           /* Who checks the bytes first, and who frees. */        \
  X(Flush, 60)         /* Unused. */                                           \
  X(Resolve, 24)       /* Keeps a binding for later. Unused. */                \
  X(LaunchLate, 24)    /* Uses a kept binding. Odd to write. */                \
  X(Churn, 2)          /* Buffers come and go without a flush. How many. */    \
  X(Misuse, 6)         /* A call that must be refused. Which. */               \
  X(ReopenStorage, 3)  /* Destroys and makes one. Its alignment. */            \
  X(ReplaceStream, 3)  /* Destroys a busy stream, makes one. Its device. */    \
  X(OnOtherThread, 1)  /* A thread comes, does a little and exits. What. */    \
  X(Stall, 16)         /* Odd to hold the stream back, even to let it go. */   \
  X(PassTime, 8)       /* How long. */                                         \
  X(BeginCapture, 6)   /* Its mode and group. */                               \
  X(ForkCapture, 6)    /* The stream joins the capture. Unused. */             \
  X(RuinCapture, 1)    /* Unused. */                                           \
  X(EndCapture, 8)     /* Unused. */                                           \
  X(Replay, 16)        /* Unused. */                                           \
  X(DestroyGraph, 5)   /* Unused. */                                           \
  X(SetLimit, 3)       /* Bytes above the live ones, or 0 for no limit. */     \
  X(SetHandler, 2)     /* Odd for one that frees buffers, even for none. */    \
  X(Preallocate, 1)    /* Bytes above the held ones. */                        \
  X(Trim, 2)           /* Unused. */                                           \
  X(CheckFigures, 8)   /* Odd to reset the peaks too. */                       \
  X(FailDriverCall, 8) /* One in the next operation. Which, and how. */        \
  X(HandOver, 20)      /* Leaves a buffer for other threads. Unused. */        \
  X(TakeOver, 20)      /* Takes such a buffer. Unused. */                      \
  X(Compact, 6)        /* Unused. */                                           \
  X(KeepInPlace, 6)    /* Unused. */                                           \
  X(AllocGrowable, 16) /* Its max_size. `pick`: its size, and if it sleeps. */ \
  X(Resize, 40)        /* The share of its max_size, and what follows. */      \
  X(AllocSleeper, 16) /* In the device's group. Its size. `pick`: the kind. */ \
  X(Sleep, 4)         /* Where the contents go; or the group is replaced. */   \
  X(Wake, 8)          /* Unused. */                                            \
  X(AllocShareable, 8) /* Its size. `pick`: a handle or a pointer. */          \
  X(Import, 8)         /* Exports and imports. Odd to write through it. */     \
  X(StrayWrite, 4)     /* Only in the checked mode. Where. */                  \
  X(CheckWrites, 2)    /* The same. Unused. */

namespace stowage::model {

enum class Verb : uint8_t {
#define STOWAGE_ENUMERATE(name, weight) k##name,
  STOWAGE_MODEL_VERBS(STOWAGE_ENUMERATE)
#undef STOWAGE_ENUMERATE
};

inline constexpr std::array kVerbWeights = {
#define STOWAGE_WEIGH(name, weight) weight,
    STOWAGE_MODEL_VERBS(STOWAGE_WEIGH)
#undef STOWAGE_WEIGH
};

inline constexpr int kStreams = 6;

struct Operation {
  Verb verb = Verb::kFlush;
  // Both wrap round. `pick` chooses a buffer, a binding or a graph, counting
  // back from the newest.
  uint8_t stream = 0;
  uint8_t pick = 0;
  uint32_t value = 0;
};

enum class Memory : uint8_t { kVirtual, kDriverPool, kSystem };

struct Program {
  Memory memory = Memory::kVirtual;
  uint32_t card_mib = 1024;
  // Of the order in which the fake driver runs queued work.
  uint32_t schedule = 0;
  std::vector<Operation> operations;
  // Whether the devices' pools are in the checked mode.
  bool checked = false;
};

// Leaves out some verbs, streams and sizes altogether, differently for each
// seed: with all of them at once, no state would last long enough to get deep.
Program RandomProgram(uint64_t seed, int length);

// Prints the initializer that makes the program.
std::ostream& operator<<(std::ostream& out, const Program& program);

}  // namespace stowage::model

#endif  // STOWAGE_TESTS_MODEL_PROGRAM_H_
