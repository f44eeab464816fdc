// Scratch and named files, on good file systems and on poor ones.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>
#include <vector>

#include "stowage/runtime/buffer/file_buffer.h"
#include "stowage/runtime/buffer/host_copy.h"
#include "stowage/runtime/disk_storage.h"
#include "stowage/runtime/host_pages.h"
#include "stowage/runtime/system_storage.h"
#include "stowage/tests/kinds/host_bytes.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/forked_child.h"
#include "stowage/tests/support/status_macros.h"

namespace stowage::test {
namespace {

namespace fs = std::filesystem;
using enum ErrorKind;

// From now on, this process's system call `number` fails with `error` if its
// third argument has all of `flags`.
void Refuse(uint32_t number, uint32_t flags, uint32_t error) {
  std::array<sock_filter, 7> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, flags),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, flags, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{code.size(), code.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void LimitFileSize(uint64_t bytes) {
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

uint64_t BytesOnDisk(const Buffer& buffer) {
  struct stat facts{};
  EXPECT_EQ(fstat(buffer.kind().device, &facts), 0);
  return facts.st_blocks * S_BLKSIZE;
}

// Writes and reads ranges whose memory does and does not suit direct I/O.
void ExpectAnyRangeWorks(const Buffer& disk) {
  EXPECT_GE(BytesOnDisk(disk), disk.size());
  ASSERT_OK(FillOnHost(disk, 9));
  HostBytes expected(disk.size(), 9);
  ASSERT_OK_AND_ASSIGN(const auto system, SystemStorage::Create(4096));
  ASSERT_OK_AND_ASSIGN(const Buffer memory, system->AllocBuffer(disk.size()));
  for (const uint64_t start : {0, 1, 4095, 4096, 70001}) {
    for (const uint64_t size : {0, 1, 4096, 4097, 1 << 19, (1 << 20) - 3}) {
      const HostBytes bytes = RandomBytes(size, start + size);
      std::copy_n(bytes.data(), size, &expected[start]);
      const Buffer range = *disk.Slice(start, size);
      const Buffer alike = *memory.Slice(start, size);
      ASSERT_OK(CopyOnHost(alike, ViewOf(bytes)));
      ASSERT_OK(CopyOnHost(range, start % 2 ? alike : ViewOf(bytes)));
      ASSERT_OK(FillOnHost(memory, 0));
      ASSERT_OK(CopyOnHost(alike, range));
      const auto read = *alike.HostSpan<const uint8_t>();
      ASSERT_EQ(FirstDifference({read.begin(), read.end()}, bytes), -1);
      ASSERT_OK_AND_ASSIGN(const Buffer mapped, MapBuffer(disk));
      const auto all = *mapped.HostSpan<const uint8_t>();
      ASSERT_EQ(FirstDifference({all.begin(), all.end()}, expected), -1);
    }
  }
}

class DiskTest : public ::testing::Test {
 protected:
  DiskTest() { fs::create_directories(folder_); }
  ~DiskTest() override { fs::remove_all(folder_); }

  void ExpectBothSortsWork() {
    constexpr uint64_t kSize = 1200001;
    ASSERT_OK_AND_ASSIGN(const auto storage, DiskStorage::Create(folder_));
    EXPECT_TRUE(fs::is_empty(folder_));
    ASSERT_OK_AND_ASSIGN(const Buffer scratch, storage->AllocBuffer(kSize));
    ExpectAnyRangeWorks(scratch);
    ASSERT_OK_AND_ASSIGN(const Buffer named, OpenFileBuffer(path_, kSize));
    ExpectAnyRangeWorks(named);
    EXPECT_OK(storage->pool().Trim());
  }

  std::string Contents() {
    std::ifstream file(path_);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const fs::path folder_ = fs::path(::testing::TempDir()) / "disk test";
  const std::string path_ = folder_ / "kept.bin";
};

TEST_F(DiskTest, AnyOffsetAndLengthWork) { ExpectBothSortsWork(); }

TEST_F(DiskTest, SoDoesAFileSystemWithoutDirectIoOrFallocate) {
  ExpectPassesInForkedChild([&] {
    Refuse(SYS_openat, O_DIRECT, EINVAL);
    Refuse(SYS_fallocate, 0, EOPNOTSUPP);
    ExpectBothSortsWork();
    EXPECT_EQ(OpenFileBuffer(path_, 1)->traits().direct_file, -1);
  });
}

TEST_F(DiskTest, AFullDiskIsAnErrorAtAllocationAndLeavesNoFile) {
  EXPECT_THAT(OpenFileBuffer(path_, uint64_t{1} << 62),
              FailsWith(kOutOfMemory, "room"));
  // The disk, the user's quota, or the file system's largest file.
  for (const int error : {ENOSPC, EDQUOT, EFBIG}) {
    const std::string cause = std::generic_category().message(error);
    ExpectPassesInForkedChild([&] {
      Refuse(SYS_fallocate, 0, error);
      EXPECT_THAT(OpenFileBuffer(path_, kMiB), FailsWith(kOutOfMemory, cause));
      ASSERT_OK_AND_ASSIGN(const auto storage, DiskStorage::Create(folder_));
      EXPECT_THAT(storage->Alloc(kMiB), FailsWith(kOutOfMemory, cause));
      EXPECT_TRUE(fs::is_empty(folder_));

      std::ofstream(path_) << "mine";
      EXPECT_THAT(OpenFileBuffer(path_, kMiB), FailsWith(kOutOfMemory));
      EXPECT_EQ(Contents(), "mine");
    });
    fs::remove(path_);
  }
}

TEST_F(DiskTest, AFileSizeLimitIsAnErrorAndNotASignal) {
  ExpectPassesInForkedChild([&] {
    LimitFileSize(32 * kMiB);
    const auto over_the_limit = FailsWith(kOutOfMemory, "ulimit -f");
    EXPECT_THAT(OpenFileBuffer(path_, 32 * kMiB + 1), over_the_limit);
    EXPECT_TRUE(fs::is_empty(folder_));
    EXPECT_OK(FillOnHost(*OpenFileBuffer(path_, 32 * kMiB), 1));

    ASSERT_OK_AND_ASSIGN(const auto storage, DiskStorage::Create(folder_));
    ASSERT_OK_AND_ASSIGN(Buffer first, storage->AllocBuffer(20 * kMiB));
    EXPECT_OK(FillOnHost(first, 1));
    EXPECT_THAT(storage->AllocBuffer(24 * kMiB), over_the_limit);
    first = {};
    EXPECT_OK(storage->AllocBuffer(24 * kMiB));
  });
}

TEST_F(DiskTest, SystemMemoryStaysWithinAFileSizeLimit) {
  ExpectPassesInForkedChild([&] {
    LimitFileSize(65 * kMiB);
    ASSERT_OK_AND_ASSIGN(const auto storage, SystemStorage::Create());
    for (const uint64_t size : {uint64_t{1}, 20 * kMiB}) {
      EXPECT_OK(FillOnHost(*storage->AllocBuffer(size), 1));
    }
    const auto over_the_limit = FailsWith(kOutOfMemory, "ulimit -f");
    EXPECT_THAT(SystemStorage::CreateForSimulation(), over_the_limit);
    LimitFileSize(kMiB);
    EXPECT_THAT(SystemStorage::Create(), over_the_limit);
  });
}

TEST_F(DiskTest, RunningOutOfAddressesIsNotBlamedOnMemory) {
  ASSERT_OK_AND_ASSIGN(const auto pages, NewHostPages(kGranule));
  EXPECT_THAT(pages->ReserveAddresses(uint64_t{1} << 62),
              FailsWith(kOutOfMemory, "of addresses"));
}

TEST_F(DiskTest, APipeIsRefusedWithoutWaitingForAWriter) {
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  ExpectPassesInForkedChild([&] {
    alarm(10);
    const auto refused = FailsWith(kInvalidArgument, "regular");
    EXPECT_THAT(OpenFileBufferForReading(path_), refused);
    EXPECT_THAT(OpenFileBuffer(path_, 1), refused);
  });
}

TEST_F(DiskTest, EndsThatOverlapInAFileAreRefusedHoweverItWasOpened) {
  ASSERT_OK_AND_ASSIGN(const Buffer file, OpenFileBuffer(path_, 9000));
  ASSERT_OK_AND_ASSIGN(const Buffer other, OpenFileBuffer(folder_ / "b", 9000));
  const auto copy = [](const Buffer& to, uint64_t start, const Buffer& from) {
    return CopyOnHost(*to.Slice(start, 100), *from.Slice(5000, 100));
  };
  const std::vector<Buffer> views{file, *OpenFileBuffer(path_, 9000),
                                  *MapBuffer(file), *MapBuffer(file)};
  for (const Buffer& from : views) {
    for (const Buffer& to : views) {
      EXPECT_THAT(copy(to, 5099, from), FailsWith(kInvalidArgument, "overlap"));
      EXPECT_OK(copy(to, 5100, from));
    }
    EXPECT_OK(copy(other, 5000, from));
    const Buffer tail = *MapBuffer(*file.Slice(4900, 4000));
    EXPECT_THAT(copy(tail, 1, from), FailsWith(kInvalidArgument, "overlap"));
    EXPECT_OK(copy(tail, 0, from));
  }
}

TEST_F(DiskTest, AUsersFileIsNeverShortenedOrDeleted) {
  std::ofstream(path_) << "abcdef";
  ASSERT_OK(
      FillOnHost(*MapBuffer(*OpenFileBuffer(path_, 3)->Slice(1, 2)), 'x'));
  EXPECT_EQ(Contents(), "axxdef");
  ASSERT_OK(OpenFileBuffer(path_, 8));
  EXPECT_EQ(Contents(), std::string("axxdef\0\0", 8));

  ASSERT_OK_AND_ASSIGN(const Buffer input, OpenFileBufferForReading(path_));
  EXPECT_THAT(FillOnHost(input, 0), FailsWith(kInvalidArgument, "read-only"));
  EXPECT_THAT(MapBuffer(input)->HostSpan<char>(), FailsWith(kInvalidArgument));
  fs::resize_file(path_, 2);
  EXPECT_THAT(CopyOnHost(ViewOf(HostBytes(8)), input),
              FailsWith(kOutOfRange, "file ends"));
}

TEST_F(DiskTest, ABadPathIsNamed) {
  EXPECT_THAT(DiskStorage::Create(path_), FailsWith(kSystem, path_));
  EXPECT_THAT(DiskStorage::Create(""), FailsWith(kSystem, "No such"));
  EXPECT_THAT(OpenFileBufferForReading(path_), FailsWith(kSystem, path_));
  EXPECT_THAT(OpenFileBufferForReading(folder_),
              FailsWith(kInvalidArgument, "regular"));
}

TEST_F(DiskTest, EverLargerBuffersDoNotPileUpAndATrimFreesTheDisk) {
  ASSERT_OK_AND_ASSIGN(const auto storage, DiskStorage::Create(folder_));
  ASSERT_OK_AND_ASSIGN(const Buffer small, storage->AllocBuffer(1));
  for (uint64_t size = 10 * kMiB; size <= 200 * kMiB; size += 10 * kMiB) {
    ASSERT_OK(storage->AllocBuffer(size));
  }
  EXPECT_LT(storage->pool().statistics().peak_held_bytes, 700 * kMiB);
  ASSERT_OK(storage->pool().Trim());
  EXPECT_LT(BytesOnDisk(small), 3 * kMiB);
}

}  // namespace
}  // namespace stowage::test
