#include "stowage/tests/support/peer_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace stowage::test {
namespace {

constexpr char kSocketSetting[] = "STOWAGE_TEST_PEER_SOCKET";

std::vector<char*> NullTerminated(std::vector<std::string>& texts) {
  std::vector<char*> list(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) list[i] = texts[i].data();
  return list;
}

}  // namespace

bool PeerProcess::IsPeer() { return std::getenv(kSocketSetting) != nullptr; }

int PeerProcess::SocketInPeer() {
  return std::stoi(std::getenv(kSocketSetting));
}

PeerProcess::PeerProcess(int socket_type) {
  std::array<int, 2> ends{-1, -1};
  EXPECT_EQ(socketpair(AF_UNIX, socket_type, 0, ends.data()), 0);
  socket_ = Descriptor(ends[0]);
  const Descriptor peers_end(ends[1]);
  fcntl(socket(), F_SETFD, FD_CLOEXEC);

  const auto& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::vector<std::string> arguments{
      "/proc/self/exe", "--gtest_brief=1",
      absl::StrCat("--gtest_filter=", test.test_suite_name(), ".",
                   test.name())};
  std::vector<std::string> settings{
      absl::StrCat(kSocketSetting, "=", peers_end.get())};
  // The test runner's files and shards are this process's alone.
  for (char** setting = environ; *setting != nullptr; ++setting) {
    if (!absl::StartsWith(*setting, "XML_") &&
        !absl::StartsWith(*setting, "GTEST_") &&
        !absl::StartsWith(*setting, "TEST_PREMATURE")) {
      settings.emplace_back(*setting);
    }
  }
  EXPECT_EQ(posix_spawn(&process_, arguments[0].c_str(), nullptr, nullptr,
                        NullTerminated(arguments).data(),
                        NullTerminated(settings).data()),
            0);
}

void PeerProcess::ExpectPasses() {
  ASSERT_NE(process_, 0);
  int status = -1;
  waitpid(std::exchange(process_, 0), &status, 0);
  EXPECT_EQ(status, 0) << "the peer process failed";
}

void PeerProcess::Kill() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(std::exchange(process_, 0), nullptr, 0);
}

}  // namespace stowage::test
