#include "stowage/tests/model/run.h"

#include <algorithm>
#include <barrier>
#include <cstdint>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gmock/gmock.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"
#include "stowage/tests/check/checked_pool.h"
#include "stowage/tests/fake_driver/fake_driver.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/model/system_embedder.h"
#include "stowage/tests/support/byte_units.h"
#include "stowage/tests/support/cuda_test.h"
#include "stowage/tests/support/driver_spy.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_driver.h"
#include "stowage/tests/support/test_kernels.h"

namespace stowage::model {
namespace {

using ::testing::ScopedFakeTestPartResultReporter;

std::string FirstFailureOf(absl::FunctionRef<void()> body) {
  ::testing::TestPartResultArray failures;
  {
    const ScopedFakeTestPartResultReporter reporter(
        ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &failures);
    body();
  }
  return failures.size() == 0
             ? ""
             : (std::ostringstream() << failures.GetTestPartResult(0)).str();
}

// The streams still have work queued, which this must not overtake.
void ExpectEmptyPools(Machine& machine) {
  for (int ordinal = 0; ordinal < fake::kDeviceCount; ++ordinal) {
    CudaDevice& device = *machine.devices[ordinal];
    const test::TestStream stream(ordinal);
    machine.pools[ordinal].ExpectEmpty([&](uint64_t size) {
      ASSERT_OK_AND_ASSIGN(const auto all, device.Malloc(size, stream.handle));
      test::FillPattern(stream, all, size, 0);
      test::Synchronize(stream);
      EXPECT_OK(device.Free(all, stream.handle));
    });
  }
}

void RunOnDevices(absl::Span<const Program> programs) {
  const Program& first = programs.front();
  const uint64_t card_size = first.card_mib * test::kMiB;
  const test::DriverUsage usage_before = test::CurrentUsage();
  {
    Machine machine;
    machine.has_threads = programs.size() > 1;
    machine.checked = first.checked;
    for (int ordinal = 0; ordinal < fake::kDeviceCount; ++ordinal) {
      test::KernelsOf(ordinal);
      fake::SetCardSize(ordinal, card_size);
      ASSERT_OK_AND_ASSIGN(
          machine.devices.emplace_back(),
          test::CreateCheckedDevice(ordinal,
                                    first.memory == Memory::kVirtual
                                        ? CudaDevice::Backing::kVirtualMemory
                                        : CudaDevice::Backing::kDriverPool,
                                    first.checked ? "1" : "0"));
      machine.planted.emplace_back();
      machine.pools.emplace_back(machine.devices.back()->pool(), first.memory,
                                 card_size, !machine.has_threads,
                                 first.checked);
    }
    fake::Seed(first.schedule);
    fake::DeferDestructors(!machine.has_threads);

    std::barrier together(std::ssize(programs));
    const auto run = [&](const Program& program) {
      Embedder embedder(machine);
      for (const Operation& operation : program.operations) {
        embedder.Apply(operation);
      }
      embedder.EndCapture();
      together.arrive_and_wait();
      embedder.FreeEverything();
      together.arrive_and_wait();
    };
    {
      std::vector<std::jthread> threads;
      for (const Program& other : programs.subspan(1)) {
        threads.emplace_back(run, std::cref(other));
      }
      run(first);
    }
    // Only then does the driver report the graphs gone.
    if (std::ranges::any_of(programs, [](const Program& program) {
          return std::ranges::count(program.operations, Verb::kBeginCapture,
                                    &Operation::verb) > 0;
        })) {
      fake::FinishAllWork();
    }
    ExpectEmptyPools(machine);
  }
  test::ExpectNoFaults();
  EXPECT_EQ(test::CurrentUsage(), usage_before);
  EXPECT_EQ(test::CurrentContext(), nullptr);
}

}  // namespace

std::string FaultOf(const Program& program) {
  return FirstFailureOf([&] {
    if (program.memory == Memory::kSystem) {
      RunOnSystemMemory(program);
    } else {
      RunOnDevices({&program, 1});
    }
  });
}

std::string FaultOfThreads(absl::Span<const Program> programs) {
  return FirstFailureOf([&] { RunOnDevices(programs); });
}

std::string ShrinkAndDescribe(Program program) {
  std::string fault = FaultOf(program);
  std::vector<Operation>& operations = program.operations;
  for (int64_t cut = std::ssize(operations) / 2; cut > 0;) {
    const size_t before = operations.size();
    for (int64_t at = std::ssize(operations) - cut; at >= 0; at -= cut) {
      Program shorter = program;
      const auto from = shorter.operations.begin() + at;
      shorter.operations.erase(from, from + cut);
      if (std::string found = FaultOf(shorter); !found.empty()) {
        fault = std::move(found);
        operations = std::move(shorter.operations);
      }
    }
    if (operations.size() == before || cut > 1) cut = cut * 2 / 3;
  }
  return (std::ostringstream()
          << fault << "\nTEST(Regression, NameTheBehaviour) {\n"
          << "  ExpectNoFault(" << program << ");\n}\n")
      .str();
}

}  // namespace stowage::model
