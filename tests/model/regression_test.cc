// Programs that once went wrong, or that go wrong without one particular fence,
// wait or hold. model_test prints a failure in this form.

#include "gtest/gtest.h"
#include "stowage/tests/model/program.h"
#include "stowage/tests/model/run.h"

namespace stowage::model {
namespace {

using enum Verb;

// Tries the orders of work after the program's own too, so that a change in the
// number of driver calls cannot hide the fault.
void ExpectNoFault(Program program) {
  for (int i = 0; i < 32; ++i, ++program.schedule) {
    ASSERT_EQ(FaultOf(program), "") << "in schedule " << program.schedule;
  }
}

TEST(Regression, LaunchByBindingWaitsForTheOwnersLaterWork) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kAlloc, 0, 0, 4096},
                  {kResolve, 1},
                  {kStall, 0, 0, 1},
                  {kCheck, 0},
                  {kLaunchLate, 1, 0, 1}}});
}

TEST(Regression, OwnersLaunchByBindingWaitsForABorrower) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kAlloc, 0, 0, 4096},
                  {kResolve, 0},
                  {kStall, 1, 0, 1},
                  {kCheck, 1},
                  {kLaunchLate, 0, 0, 1}}});
}

TEST(Regression, PeersBorrowFromAClosedArenaComesBack) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kAlloc, 0, 0, 4096},
                  {kBeginCapture, 3},
                  {kCheck, 3},
                  {kReopenStorage, 3}}});
}

TEST(Regression, BorrowInAFailedCaptureDoesNotCountAsAWait) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kBeginCapture, 2},
                  {kRuinCapture},
                  {kStall, 1, 0, 1},
                  {kAlloc, 1, 0, 17},
                  {kResolve, 2},
                  {kEndCapture},
                  {kCheck, 2}}});
}

TEST(Regression, BorrowOnTheBlockedLegacyStreamDoesNotCountAsAWait) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kBeginCapture, 5},
                  {kStall, 1, 0, 1},
                  {kAlloc, 1, 0, 17},
                  {kResolve, 4},
                  {kEndCapture},
                  {kCheck, 4}}});
}

TEST(Regression, CapturedWorkOfADestroyedStorageComesFirst) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kBeginCapture, 0},
                  {kForkCapture, 1},
                  {kAlloc, 0, 0, 4096},
                  {kWrite, 1},
                  {kReopenStorage, 1},
                  {kWrite, 0},
                  {kEndCapture},
                  {kReplay, 0}}});
}

TEST(Regression, BorrowerDestroyedInACaptureIsAwaitedOnItsOwnDevice) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kAlloc, 0, 0, 4096},
                  {kStall, 3, 0, 1},
                  {kWrite, 3},
                  {kBeginCapture, 3},
                  {kReopenStorage, 3},
                  {kCheck, 0}}});
}

TEST(Regression, PressedStreamDoesNotOvertakeTheOneWhoseHandleItHas) {
  ExpectNoFault({Memory::kVirtual,
                 32,
                 0,
                 {{kStall, 0, 0, 1},
                  {kStall, 1, 0, 1},
                  {kMalloc, 0, 0, 20 << 20},
                  {kCheck, 1},
                  {kFree, 0},
                  {kCheckFigures},
                  {kReplaceStream, 0},
                  {kMalloc, 0, 0, 20 << 20}}});
}

TEST(Regression, FreeOnAStreamThatIsThenReplacedWaitsForADrain) {
  ExpectNoFault({Memory::kVirtual,
                 8192,
                 0,
                 {{kMalloc, 1, 0, 256},
                  {kStall, 1, 0, 1},
                  {kMalloc, 0, 0, 4096},
                  {kFree, 1, 0, 15},
                  {kReplaceStream, 1},
                  {kMalloc, 1, 0, 256},
                  {kCheckFigures},
                  {kMalloc, 0, 0, 4096}}});
}

TEST(Regression, MemoryThatAGraphTookFromItsStreamWaitsForThatStream) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kStall, 0, 0, 1},
                  {kAlloc, 0, 0, 8 << 20},
                  {kFree, 0},
                  {kBeginCapture, 0},
                  {kAlloc, 0, 1, 0},
                  {kAlloc, 0, 0, 8 << 20},
                  {kFree, 0},
                  {kEndCapture},
                  {kDestroyGraph},
                  {kPassTime},
                  {kAlloc, 1, 0, 8 << 20}}});
}

TEST(Regression, StreamInAFailedCaptureDoesNotGetBorrowedMemory) {
  ExpectNoFault({Memory::kVirtual,
                 32,
                 0,
                 {{kStall, 1, 0, 1},
                  {kAlloc, 0, 0, 20 << 20},
                  {kCheck, 1, 0, 4},
                  {kBeginCapture, 0},
                  {kRuinCapture},
                  {kFree, 0},
                  {kAlloc, 0, 0, 20 << 20},
                  {kFree, 0},
                  {kEndCapture},
                  {kAlloc, 0, 0, 20 << 20}}});
}

TEST(Regression, WriterIsStillAwaitedAfterOnlyAGraphHasWaitedForIt) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kStall, 1, 0, 1},
                  {kAlloc, 0, 0, 4096},
                  {kWrite, 1, 0, 4},
                  {kBeginCapture, 2},
                  {kCheck, 2},
                  {kEndCapture},
                  {kCheck, 0}}});
}

TEST(Regression, OwnerStillWaitsAfterOnlyItsGraphHasWaited) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kStall, 1, 0, 1},
                  {kAlloc, 0, 0, 4096},
                  {kWrite, 1, 0, 4},
                  {kBeginCapture, 0},
                  {kCheck, 0},
                  {kEndCapture},
                  {kCheck, 0}}});
}

TEST(Regression, DrainDoesNotStandForABorrowersCapturedWork) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kBeginCapture, 0},
                  {kForkCapture, 1},
                  {kAlloc, 0, 0, 4096},
                  {kWrite, 1, 0, 4},
                  {kTrim},
                  {kCheck, 0},
                  {kEndCapture},
                  {kReplay, 0}}});
}

TEST(Regression, PressedStreamCannotWaitForADrain) {
  ExpectNoFault({Memory::kVirtual,
                 32,
                 0,
                 {{kStall, 0, 0, 1},
                  {kAlloc, 0, 0, 20 << 20},
                  {kFree, 0},
                  {kBeginCapture, 0},
                  {kReopenStorage, 0},
                  {kEndCapture},
                  {kAlloc, 1, 0, 20 << 20}}});
}

TEST(Regression, OneBranchsBufferIsNotATemporaryOfAnother) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kBeginCapture, 0},
                  {kForkCapture, 1},
                  {kMalloc, 1, 0, 256},
                  {kMalloc, 0, 0, 4096},
                  {kFree, 1, 0, 15},
                  {kMalloc, 0, 0, 4096},
                  {kEndCapture},
                  {kReplay, 0}}});
}

TEST(Regression, AShrinkWaitsForAnEarlierBorrower) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kAllocGrowable, 0, 4, 32 << 20},
                  {kStall, 1, 0, 1},
                  {kCheck, 1, 0, 4},
                  {kResize, 0, 0, 0},
                  {kPassTime, 0, 0, 63},
                  {kCheckFigures}}});
}

TEST(Regression, ATailThatIsGrownOverIsNotAlsoPending) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kStall, 0, 0, 1},
                  {kAllocGrowable, 0, 4, 32 << 20},
                  {kResize, 0, 0, 0},
                  {kResize, 0, 0, 14},
                  {kCheckFigures}}});
}

TEST(Regression, ZeroingAShareablePageSurvivesEachFailedCall) {
  // Of kFailDriverCall's value: any of the next 256 calls, and which.
  constexpr uint32_t kAmong256 = 14;
  constexpr uint32_t kNextCall = 16;
  for (uint32_t call = 0; call < 32; ++call) {
    ExpectNoFault({Memory::kVirtual,
                   256,
                   0,
                   {{kFailDriverCall, 0, 0, kAmong256 + call * kNextCall},
                    {kAllocShareable, 0, 0, 2}}});
  }
}

TEST(Regression, PoisonWaitsForTheDestroyedStreamThatHadTheBuffer) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 0,
                 {{kStall, 0, 0, 1},
                  {kMalloc, 0, 0, 4096},
                  {kReplaceStream, 0},
                  {kFree, 0},
                  {kCheckWrites}},
                 /*checked=*/true});
}

TEST(Regression, ATailReturnsThoughAPeerBorrowedItAndEndedInACapture) {
  ExpectNoFault({Memory::kVirtual,
                 256,
                 951,
                 {
                     {kAlloc, 5, 9, 6682691},
                     {kAlloc, 5, 37, 7485243},
                     {kAlloc, 0, 57, 1535991},
                     {kAlloc, 1, 39, 721560},
                     {kAllocGrowable, 4, 51, 16165323},
                     {kAlloc, 5, 36, 3802472},
                     {kFree, 4, 62, 3013},
                     {kFree, 1, 0, 2273},
                     {kFree, 1, 16, 2738},
                     {kAllocGrowable, 0, 38, 6416429},
                     {kAlloc, 4, 2, 5827583},
                     {kMalloc, 1, 6, 31021352},
                     {kReplaceStream, 1, 63, 4055},
                     {kAllocGrowable, 1, 54, 33554432},
                     {kWrite, 1, 31, 1577},
                     {kBeginCapture, 1, 20, 137},
                     {kAlloc, 0, 48, 0},
                     {kResize, 4, 35, 2592},
                     {kReopenStorage, 1, 6, 3233},
                 }});
}

}  // namespace
}  // namespace stowage::model
