#include "stowage/runtime/tracking/recording.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <vector>

#include "stowage/runtime/tracking/scope.h"
#include "stowage/tests/support/forked_child.h"
#include "stowage/tests/tracking/system_pool.h"
#include "stowage/tools/trace_reader.h"

namespace stowage::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr auto Allocate = TraceEvent::Allocate;
constexpr auto Free = TraceEvent::Free;

using Recording = SystemPoolTest;

TEST_F(Recording, BeginsWithTheLiveBuffersAndReadsBack) {
  Delete(New(1));
  const StorageHandle older = New(100);
  ASSERT_OK(StartRecording(pool(), ScratchPath()));
  New(5 * kMiB);
  Delete(older);
  Delete(New(0));
  EXPECT_FALSE(storage_->Alloc(~uint64_t{0}).ok());
  ASSERT_OK(StopRecording(pool()));
  New(77);
  ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTrace(ScratchPath()));
  EXPECT_THAT(
      trace.events,
      ElementsAre(Allocate(0, 0, 100), Allocate(1, 0, 5 * kMiB), Free(0, 0),
                  Allocate(0, 0, 0), Free(0, 0), Free(1, 0)));
  EXPECT_EQ(trace.failed_allocations, 1);
}

TEST_F(Recording, ARowIsInRmmsLayout) {
  ASSERT_OK(StartRecording(pool(), ScratchPath()));
  New(4096);
  ASSERT_OK(StopRecording(pool()));
  EXPECT_THAT(
      ContentsOf(ScratchPath()),
      ::testing::MatchesRegex("Thread,Time,Action,Pointer,Size,Stream,Label\n"
                              "[0-9]+,[0-2][0-9](:[0-5][0-9]){2}[.][0-9]{6},"
                              "allocate,0x[0-9a-f]+,4096,0x[0-9a-f]+,\n"));
}

TEST_F(Recording, LabelsSurviveAsText) {
  const std::vector<std::string> names = {"=1+1", "a,b;\"c\"", "'x", "\"é"};
  ASSERT_OK(StartRecording(pool(), ScratchPath()));
  for (const std::string& name : names) {
    const MemoryScope scope(pool(), name, nullptr);
    New(1);
  }
  storage_.reset();
  ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTrace(ScratchPath()));
  for (size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(trace.LabelOf(i), names[i]);
  }
  EXPECT_EQ(trace.closing_frees, 0);
  EXPECT_THAT(ContentsOf(ScratchPath()), HasSubstr(",\"'=1+1\"\n"));
}

TEST_F(Recording, StartedAndStoppedUnderBusyThreadsIsConsistent) {
  New(1);
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&](const std::stop_token& stop) {
      const auto storage = storage_->CreateSibling().value();
      for (uint64_t i = 0; !stop.stop_requested(); ++i) {
        EXPECT_OK(storage->Dealloc(storage->Alloc(1 + i % 7 * kMiB)->id));
        EXPECT_OK(storage->Flush());
      }
    });
  }
  for (int round = 0; round < 10; ++round) {
    ASSERT_OK(StartRecording(pool(), ScratchPath()));
    while (std::filesystem::file_size(ScratchPath()) < 1000) {
      std::this_thread::yield();
    }
    ASSERT_OK(StopRecording(pool()));
    EXPECT_OK(ReadTrace(ScratchPath()));
  }
}

TEST_F(Recording, MistakesAreNamedAndLoseNothing) {
  constexpr auto kInvalid = ErrorKind::kInvalidArgument;
  EXPECT_THAT(StopRecording(pool()), FailsWith(kInvalid, "no call"));
  EXPECT_THAT(StartRecording(pool(), ScratchPath("/none/a.csv")),
              FailsWith(ErrorKind::kSystem, "none/a.csv"));
  EXPECT_THAT(StartRecording(pool(), ScratchPath(".csv.xz")),
              FailsWith(kInvalid, "plain CSV"));
  ASSERT_OK(StartRecording(pool(), ScratchPath()));
  New(9);
  EXPECT_THAT(StartRecording(pool(), ScratchPath("2.csv")),
              FailsWith(kInvalid, "already"));
  EXPECT_THAT(
      StartRecording(SystemStorage::Create().value()->pool(), ScratchPath()),
      FailsWith(kInvalid, "another recording"));
  ASSERT_OK(StopRecording(pool()));
  EXPECT_EQ(ReadTrace(ScratchPath()).value().peak_live_bytes, 9);
}

TEST_F(Recording, AFailedWriteEndsTheLogOnAWholeRow) {
  ExpectPassesInForkedChild([&] {
    storage_ = SystemStorage::Create().value();
    ASSERT_OK(StartRecording(pool(), ScratchPath()));
    Delete(New(64));
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit most = {100'001, 100'001};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &most), 0);
    for (int i = 0; i < 5000; ++i) Delete(New(64));
    EXPECT_THAT(StopRecording(pool()), FailsWith(ErrorKind::kSystem, "write"));
  });
  EXPECT_EQ(ContentsOf(ScratchPath()).back(), '\n');
  EXPECT_EQ(ReadTrace(ScratchPath()).value().peak_live_bytes, 64);
}

// NOLINTBEGIN(concurrency-mt-unsafe): a forked child has one thread.

TEST_F(Recording, AForkedChildAddsNothing) {
  ASSERT_OK(StartRecording(pool(), ScratchPath()));
  New(3);
  ExpectPassesInForkedChild([&] {
    storage_.reset();
    std::exit(0);
  });
  ASSERT_OK(StopRecording(pool()));
  EXPECT_EQ(ReadTrace(ScratchPath()).value().allocations, 1);
}

TEST_F(Recording, TheEnvironmentRecordsEachUsedPoolUntilExit) {
  const std::string folder = ScratchPath("/made/here");
  std::filesystem::remove_all(folder);
  ExpectPassesInForkedChild([&] {
    setenv("STOWAGE_RECORD_DIR", folder.c_str(), 1);
    // Like devices' pools, these are not destroyed at exit.
    const auto unused = SystemStorage::Create().value();
    const auto first = SystemStorage::Create().value();
    const auto second = SystemStorage::Create().value();
    first->Alloc(10).IgnoreError();
    second->Alloc(20).IgnoreError();
    std::exit(0);
  });
  std::vector<uint64_t> peaks;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    EXPECT_THAT(file.path().filename(), ::testing::StartsWith("system-"));
    peaks.push_back(ReadTrace(file.path()).value().peak_live_bytes);
  }
  EXPECT_THAT(peaks, ::testing::UnorderedElementsAre(10, 20));
}

TEST_F(Recording, ABadFolderIsToldOnceAndStopsNoAllocation) {
  std::ofstream(ScratchPath()) << "a file";
  ExpectPassesInForkedChild([&] {
    setenv("STOWAGE_RECORD_DIR", ScratchPath().c_str(), 1);
    storage_ = SystemStorage::Create().value();
    ::testing::internal::CaptureStderr();
    Delete(New(1));
    EXPECT_THAT(
        ::testing::internal::GetCapturedStderr(),
        ::testing::MatchesRegex(
            "stowage: STOWAGE_RECORD_DIR: [^\n]*Not a directory[^\n]*\n"));
  });
}

// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace stowage::test
