#include "stowage/tools/trace_reader.h"

#include <lzma.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage {
namespace {

using test::FailsWith;
using testing::ElementsAre;

constexpr auto Allocate = TraceEvent::Allocate;
constexpr auto Free = TraceEvent::Free;

constexpr char kHeader[] = "Thread,Time,Action,Pointer,Size,Stream\n";
constexpr char kLog[] =
    "Thread,Time,Action,Pointer,Size,Stream\n"
    "1,0:00,allocate,0x7fa0,1000,0x0\n"
    "1,0:00,allocate,0x7fb0,24,0x5e\n"
    "1,0:00,free,0x7fa0,1000,0x5e\n"
    "1,0:00,allocate,0x7fa0,512,0x0\n";

std::string Write(const std::string& bytes, const char* name = "log.csv") {
  std::string path = testing::TempDir() + name;
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

absl::StatusOr<Trace> ReadRows(const std::string& rows) {
  return ReadTrace(Write(kHeader + rows));
}

std::string Compress(const std::string& text) {
  std::string xz(lzma_stream_buffer_bound(text.size()), '\0');
  size_t size = 0;
  EXPECT_EQ(lzma_easy_buffer_encode(
                0, LZMA_CHECK_CRC64, nullptr,
                reinterpret_cast<const uint8_t*>(text.data()), text.size(),
                reinterpret_cast<uint8_t*>(xz.data()), &size, xz.size()),
            LZMA_OK);
  return xz.substr(0, size);
}

auto IsInvalid(const std::string& text) {
  return FailsWith(ErrorKind::kInvalidArgument, text);
}

void ExpectIsTheLog(const absl::StatusOr<Trace>& trace) {
  ASSERT_OK(trace);
  EXPECT_THAT(trace->events,
              ElementsAre(Allocate(0, 0, 1000), Allocate(1, 1, 24), Free(0, 0),
                          Allocate(0, 0, 512), Free(0, 0), Free(1, 1)));
  EXPECT_EQ(trace->slots, 2);
  EXPECT_EQ(trace->streams, 2);
  EXPECT_EQ(trace->allocations, 3);
  EXPECT_EQ(trace->peak_live_bytes, 1024);
}

TEST(TraceReader, NumbersSlotsAndStreamsAndFreesWhatIsLeft) {
  ExpectIsTheLog(ReadTrace(Write(kLog)));
}

TEST(TraceReader, FindsColumnsByName) {
  ExpectIsTheLog(
      ReadTrace(Write("size,Note,STREAM,action,Pointer\n"
                      "1000,\"a, \"\"b\"\"\",0,allocate,0x7fa0\n"
                      "24,,copy,Allocate,0x7fb0\n"
                      "1000,,Copy,FREE,0X7FA0\n"
                      "512,,(nil),allocate,0x7fa0")));
}

TEST(TraceReader, ReadsALogAsOtherProgramsSaveIt) {
  const std::pair<const char*, const char*> changes[] = {
      {"\n", "\r\n"},
      {"\n", "\r"},
      {"\n", "\n\n,,,,,\n"},
      {"\n", ",,\n"},
      {",", ";"},
      {",", "\t"},
      {",", " , "},
      {"allocate", "\"allocate\""},
      {"1000", "1000.0"},
      {"Thread", "\xEF\xBB\xBFThread"},
      {"Thread", "Size of a job,,\nSize,2024\n\nThread"},
  };
  for (const auto& [from, to] : changes) {
    SCOPED_TRACE(to);
    ExpectIsTheLog(ReadTrace(Write(absl::StrReplaceAll(kLog, {{from, to}}))));
  }
}

TEST(TraceReader, WithoutAStreamColumnThereIsOneStream) {
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadTrace(Write("Action,Pointer,Size\nallocate,0,8\nfree,0,8\n")));
  EXPECT_THAT(trace.events, ElementsAre(Allocate(0, 0, 8), Free(0, 0)));
}

TEST(TraceReader, LeavesOutFailuresAndCountsEmptyBuffers) {
  ASSERT_OK_AND_ASSIGN(const Trace trace,
                       ReadRows("1,0,allocate failure,(nil),900,0x9\n"
                                "1,0,allocate,(nil),800,0x9\n"
                                "1,0,allocate,(nil),0,0x0\n"
                                "1,0,allocate,0x0,0,0x0\n"
                                "1,0,free,(nil),0,0x0\n"
                                "1,0,free,0x0,0,0x0\n"));
  EXPECT_THAT(trace.events, ElementsAre(Allocate(0, 0, 0), Free(0, 0),
                                        Allocate(0, 0, 0), Free(0, 0)));
  EXPECT_EQ(trace.failed_allocations, 2);
  EXPECT_EQ(trace.streams, 1);
}

TEST(TraceReader, ABadRowNamesItsLineAndCause) {
  const std::pair<const char*, const char*> rows[] = {
      {"1,0,realloc,0x2,8,0", "Action \"realloc\" is not"},
      {"1,0,\x1b[2J,0x2,8,0", "Action \"\\x1b[2J\" is not"},
      {"Thread,Time,Action,Pointer,Size,Stream", "a second header"},
      {"1,0,allocate,0x2,-8,0", "Size \"-8\" is not a whole number"},
      {"1,0,allocate,0x2,1.5,0", "Size \"1.5\" is not"},
      {"1,0,allocate,0x2,1.000,0", "Size \"1.000\" is not"},
      {"1,0,allocate,0x2,\"1,024\",0", "Size \"1,024\" is not"},
      {"1,0,allocate,0x2,18446744073709551616,0", "Size \"1844"},
      {"1,0,allocate,0x2,18446744073709551615,0", "the live buffers add up"},
      {"1,0,allocate,0x2,,0", "Size is empty"},
      {"1,0,allocate,0x2,8,", "Stream is empty"},
      {"1,0,allocate,0x2,1.3E+11,0", "Size \"1.3E+11\" is in scientific"},
      {"1,0,allocate,1.3E+14,8,0", "Pointer \"1.3E+14\" is in scientific"},
      {"1,0,allocate,0x2,8,9E+13", "Stream \"9E+13\" is in scientific"},
      {"1,0,allocate,here,8,0", "Pointer \"here\" is not"},
      {"1,0,allocate,0x2,1,024,0", "the row has 7 cell(s)"},
      {"1,0,allocate,0x2,10", "the row has 5 cell(s)"},
      {"1,\"0,allocate,0x2,8,0", "a quote is not closed"},
      {"1,0,allocate,0x1,8,0", "pointer 0x1 is allocated again"},
      {"1,0,free,0x2,8,0", "pointer 0x2 is freed but is not allocated"},
  };
  for (const auto& [row, cause] : rows) {
    EXPECT_THAT(ReadRows(absl::StrCat("1,0,allocate,0x1,8,0\r\n\r\n", row)),
                IsInvalid(absl::StrCat("log.csv: line 4: ", cause)));
  }
}

TEST(TraceReader, ABadFileNamesItsCause) {
  const std::pair<std::string, const char*> files[] = {
      {"", "no header was found"},
      {kHeader, "no successful allocation"},
      {"Action,Pointer,Bytes\n", "line 1: the header has no Size column"},
      {"Action,Pointer,Size,size\n", "two columns are named Size"},
      {"1,0,allocate,0x1,8,0\n", "line 1: a request comes before any header"},
      {{"\xFF\xFET\0h\0", 6}, "not UTF-8"},
      {Compress(kLog), "end the name of an xz file in .xz"},
      {std::string(2 << 20, 'x'), "over 1 MiB long"},
  };
  for (const auto& [bytes, cause] : files) {
    EXPECT_THAT(ReadTrace(Write(bytes)), IsInvalid(cause));
  }
  EXPECT_THAT(
      ReadTrace("absent.csv"),
      FailsWith(ErrorKind::kSystem, "absent.csv: open failed: No such"));
  EXPECT_THAT(ReadTrace("."), FailsWith(ErrorKind::kSystem, "Is a directory"));
}

TEST(TraceReader, ReadsXzInOnePieceOrSeveral) {
  const std::string log = kLog;
  ExpectIsTheLog(ReadTrace(Write(Compress(log), "log.csv.xz")));
  ExpectIsTheLog(ReadTrace(Write(
      Compress(log.substr(0, 50)) + Compress(log.substr(50)), "log.csv.xz")));
}

TEST(TraceReader, BrokenXzIsAnError) {
  std::string xz = Compress(kLog);
  EXPECT_THAT(ReadTrace(Write(kLog, "log.xz")), IsInvalid("not an xz file"));
  EXPECT_THAT(ReadTrace(Write(xz.substr(0, xz.size() - 4), "log.xz")),
              IsInvalid("cut short"));
  xz[xz.size() - 10] ^= 1;
  EXPECT_THAT(ReadTrace(Write(xz, "log.xz")), IsInvalid("damaged"));
}

TEST(TraceReader, ALongLogKeepsItsLineNumbersAndFewSlots) {
  // Rows of odd length, so that some CRLF falls across two chunks.
  std::string log = kHeader;
  constexpr int kPairs = 70'000;
  for (int i = 1; i <= kPairs; ++i) {
    absl::StrAppendFormat(
        &log, "1,0,allocate,%08x,8,0\r\n11,0,free,%08x,8,0\r\n", i, i);
  }
  std::vector<double> progress;
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadTrace(Write(log), [&](double done) { progress.push_back(done); }));
  EXPECT_EQ(trace.allocations, kPairs);
  EXPECT_EQ(trace.slots, 1);
  ASSERT_GT(progress.size(), 10);
  EXPECT_EQ(progress.back(), 1);
  EXPECT_THAT(ReadTrace(Write(Compress(log + "bad"), "log.xz")),
              IsInvalid("line 140002: "));
}

}  // namespace
}  // namespace stowage
