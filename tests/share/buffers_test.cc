// Exports, imports and links, with both sides in one process.

#include <cerrno>
#include <cstdint>
#include <thread>
#include <utility>

#include "stowage/cuda_backend/kernel_launch.h"
#include "stowage/tests/share/party.h"

namespace stowage::test {
namespace {

using enum ErrorKind;
using Sharing = CudaTest;

TEST_F(Sharing, AnImportWaitsForTheExportersWorkAndCanBeTriedAgain) {
  const Party exporter;
  const Party importer;
  const UniqueBuffer buffer = exporter.New(1);
  Gate gate(exporter.stream);
  exporter.Fill(buffer, 2);
  const int64_t waits = HostWaitCount();
  const ShareTicket ticket = exporter.Offer(buffer).ticket;
  EXPECT_EQ(HostWaitCount(), waits);

  const DriverUsage before = CurrentUsage();
  EXPECT_THAT(AwaitTicket(ticket, Timeout(5)), FailsWithErrno(ETIMEDOUT));
  EXPECT_THAT(ImportBuffer(*importer.storage, ticket, kNoWait),
              FailsWithErrno(ETIMEDOUT));
  EXPECT_EQ(CurrentUsage(), before);
  gate.Open();
  ASSERT_OK(AwaitTicket(ticket));
  ASSERT_OK_AND_ASSIGN(const ImportedBuffer imported,
                       ImportBuffer(*importer.storage, ticket, kNoWait));
  importer.Verify(imported.buffer, 2);
  EXPECT_THAT(ImportBuffer(*importer.storage, ticket),
              FailsWith(kInvalidArgument, "has been used"));
}

TEST_F(Sharing, NoByteOfAnEarlierBufferIsSeenEvenWhileTheStreamIsHeldUp) {
  const Party exporter;
  const Party importer;
  for (int round = 0; round < 3; ++round) {
    const Gate gate(exporter.stream);
    ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                         exporter.storage->device().Malloc(
                             100, exporter.stream.handle, kShareable));
    ASSERT_OK_AND_ASSIGN(const Export offer,
                         ExportPointer(exporter.storage->device(), pointer, 100,
                                       importer.stream.handle));
    ASSERT_OK_AND_ASSIGN(const ImportedBuffer imported,
                         ImportBuffer(*importer.storage, offer.ticket));
    const uint64_t address = imported.buffer.region().address;
    EXPECT_EQ(importer.CountNonZero(address, kPageSize), 0);
    FillPattern(importer.stream, address, kPageSize, 1);
    ASSERT_OK(exporter.storage->device().Free(pointer, exporter.stream.handle));
  }
}

TEST_F(Sharing, WhatTheExporterAllocatesAfterItsFreeIsOtherMemory) {
  const Party exporter;
  const Party importer;
  ASSERT_OK_AND_ASSIGN(
      const ImportedBuffer imported,
      ImportBuffer(*importer.storage, exporter.Offer(exporter.New(1)).ticket));
  ASSERT_OK(exporter.storage->pool().Trim());
  const UniqueBuffer next = exporter.New(2);
  Synchronize(exporter.stream);
  importer.Verify(imported.buffer, 1);
}

TEST_F(Sharing, AnImportIsUnmappedOnlyBehindItsStreamsAndLeavesNothing) {
  const Party exporter;
  const Party importer;
  const TestStream side;
  ASSERT_OK_AND_ASSIGN(const auto borrower,
                       CudaStorage::Create(importer.device, side.handle));
  const UniqueBuffer buffer = exporter.New(1);
  const auto import = [&] {
    return ImportBuffer(*importer.storage, exporter.Offer(buffer).ticket)
        .value()
        .buffer;
  };
  Synchronize(exporter.stream);
  const int64_t descriptors = OpenDescriptorCount();
  const DriverUsage before = CurrentUsage();
  const TestKernels& kernels = KernelsOf(0);
  for (CudaStorage* user : {importer.storage.get(), borrower.get()}) {
    UniqueBuffer imported = import();
    EXPECT_EQ(importer.storage->pool().statistics().held_bytes, 0);
    const Gate gate(StreamRef{user->stream()});
    ASSERT_OK(Launch(
        *user, kernels.verify, {{64}, {256}},
        {imported.handle(), kSize, PatternStart(1), kernels.wrong_bytes}));
    imported = {};
    // This one makes the pool look at what it can unmap.
    const UniqueBuffer next = import();
    EXPECT_GE(CurrentUsage().mapped_bytes, before.mapped_bytes + 2 * kPageSize);
  }
  ASSERT_OK(importer.storage->pool().Trim());
  EXPECT_EQ(CurrentUsage().mapped_bytes, before.mapped_bytes);
  EXPECT_EQ(CurrentUsage().reserved_bytes, before.reserved_bytes);
  EXPECT_EQ(CurrentUsage().memory_handles, before.memory_handles);
  // The fake keeps a file for memory that has been exported.
  EXPECT_EQ(OpenDescriptorCount(), descriptors + (OnRealGpu() ? 0 : 1));
}

TEST_F(Sharing, FreedImportsDoNotPileUpOnADefaultStream) {
  const Party exporter;
  ASSERT_OK_AND_ASSIGN(const auto importer,
                       CudaStorage::Create(*CudaDevice::Create(0), nullptr));
  const UniqueBuffer buffer = exporter.New(1);
  const int64_t before = CurrentUsage().mapped_bytes;
  for (int i = 0; i < 10; ++i) {
    SynchronizeDevices();
    ASSERT_OK(ImportBuffer(*importer, exporter.Offer(buffer).ticket));
  }
  EXPECT_LE(CurrentUsage().mapped_bytes, before + 3 * kPageSize);
}

TEST_F(Sharing, APeerDeviceCanBorrowAnImport) {
  STOWAGE_REQUIRE_TWO_DEVICES();
  const Party party;
  const Party other_device(1);
  ASSERT_OK_AND_ASSIGN(
      const ImportedBuffer imported,
      ImportBuffer(*party.storage, party.Offer(party.New(1)).ticket));
  ASSERT_OK(other_device.storage->Get(imported.buffer.handle()));
  other_device.Verify(imported.buffer, 1);
}

TEST_F(Sharing, SignalsArriveInOrderHoweverManyGoUnread) {
  constexpr int kSignals = 5000;
  const Party party;
  const TestStream side;
  const UniqueBuffer buffer = party.New(1);
  Export offer = party.Offer(buffer);
  ASSERT_OK_AND_ASSIGN(ImportedBuffer imported,
                       ImportBuffer(*party.storage, offer.ticket));
  Gate gate(party.stream);
  ASSERT_OK(imported.link.Signal(party.stream.handle));
  for (int i = 1; i < kSignals; ++i)
    ASSERT_OK(imported.link.Signal(side.handle));
  imported.link = {};
  EXPECT_THAT(offer.link.Wait(kNoWait), FailsWithErrno(ETIMEDOUT));
  gate.Open();
  for (int i = 0; i < kSignals; ++i) ASSERT_OK(offer.link.Wait());
  EXPECT_THAT(offer.link.Wait(), FailsWithErrno(EPIPE));
  EXPECT_THAT(imported.link.Wait(), FailsWith(kInvalidArgument, "closed"));
}

TEST_F(Sharing, OnlyAWholeLiveShareableBufferIsExported) {
  const Party party;
  CudaStorage& storage = *party.storage;
  EXPECT_THAT(ExportBuffer(storage, *storage.Alloc(kSize)),
              FailsWith(kInvalidArgument, "allocated as shareable"));
  EXPECT_THAT(ExportBuffer(storage, *storage.Alloc(0, kShareable)),
              FailsWith(kInvalidArgument, "empty"));
  const StorageId id = storage.Alloc(kSize, kShareable)->id;
  for (const StorageHandle part :
       {StorageHandle{id, 0, kSize - 1}, StorageHandle{id, 1, kSize - 1}}) {
    EXPECT_THAT(ExportBuffer(storage, part),
                FailsWith(kInvalidArgument, "not a whole buffer"));
  }
  ASSERT_OK(storage.Dealloc(id));
  EXPECT_THAT(ExportBuffer(storage, {id, 0, kSize}), FailsWith(kPendingFree));
}

TEST_F(Sharing, OnlyAWholeLivePointerIsExported) {
  const Party party;
  CudaDevice& device = party.storage->device();
  const CUstream stream = party.stream.handle;
  ASSERT_OK_AND_ASSIGN(const CUdeviceptr pointer,
                       device.Malloc(1024, stream, kShareable));
  for (const uint64_t size : {16, 513, 1023, 1025, 2 << 20, 4 << 20}) {
    EXPECT_THAT(ExportPointer(device, pointer, size, stream),
                FailsWith(kInvalidArgument, "not a whole buffer"));
  }
  EXPECT_OK(ExportPointer(device, pointer, 1024, stream));
  const Gate gate(party.stream);
  ASSERT_OK(device.Free(pointer, stream));
  EXPECT_THAT(ExportPointer(device, pointer, 1024, stream),
              FailsWith(kNeverIssued, "not a live allocation"));
}

TEST_F(Sharing, ASignalThatIsRefusedLeavesTheLinkGood) {
  const Party party;
  const UniqueBuffer buffer = party.New(1);
  Export offer = party.Offer(buffer);
  ASSERT_OK_AND_ASSIGN(ImportedBuffer imported,
                       ImportBuffer(*party.storage, offer.ticket));
  FailNthCall(1, CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(offer.link.Signal(party.stream.handle), FailsWith(kDriver));
  StopFailing();
  EXPECT_THAT(imported.link.Wait(kNoWait), FailsWithErrno(ETIMEDOUT));
  ASSERT_OK(offer.link.Signal(party.stream.handle));
  EXPECT_OK(imported.link.Wait());
}

TEST_F(Sharing, EachSignalEndsOneThreadsWait) {
  constexpr int kEach = 500;
  const Party party;
  const UniqueBuffer buffer = party.New(1);
  Export offer = party.Offer(buffer);
  ASSERT_OK_AND_ASSIGN(ImportedBuffer imported,
                       ImportBuffer(*party.storage, offer.ticket));
  const auto wait = [&] {
    for (int i = 0; i < kEach; ++i) EXPECT_OK(imported.link.Wait());
  };
  std::thread one(wait);
  std::thread other(wait);
  for (int i = 0; i < 2 * kEach; ++i) {
    EXPECT_OK(offer.link.Signal(party.stream.handle));
  }
  one.join();
  other.join();
  EXPECT_THAT(imported.link.Wait(kNoWait), FailsWithErrno(ETIMEDOUT));
}

TEST_F(Sharing, NothingHarmsACapture) {
  const Party captured;
  const Party other;
  const UniqueBuffer buffer = captured.New(1);
  Export offer = captured.Offer(buffer);
  TestGraph graph(captured.stream);
  EXPECT_THAT(ExportBuffer(*captured.storage, buffer.handle()),
              FailsWith(kCapturing));
  EXPECT_THAT(offer.link.Signal(captured.stream.handle), FailsWith(kCapturing));
  EXPECT_OK(offer.link.Signal(other.stream.handle));
  EXPECT_OK(ImportBuffer(*other.storage, other.Offer(other.New(2)).ticket));
  ASSERT_OK_AND_ASSIGN(ImportedBuffer imported,
                       ImportBuffer(*captured.storage, offer.ticket));
  EXPECT_OK(imported.link.Wait());
  captured.Verify(imported.buffer, 1);
  imported.buffer = {};
  ASSERT_EQ(graph.End(), CUDA_SUCCESS);
  ASSERT_OK(captured.storage->pool().Trim());
  graph.Launch(captured.stream);
  Synchronize(captured.stream);
}

TEST_F(Sharing, AFailedDriverCallLeaksNothingAndARetryWorks) {
  const Party exporter;
  const Party importer;
  const UniqueBuffer buffer = exporter.New(1);
  Synchronize(exporter.stream);
  ASSERT_OK(ExportBuffer(*exporter.storage, buffer.handle()));
  const int64_t descriptors = OpenDescriptorCount();
  const DriverUsage before = CurrentUsage();
  int failures = 0;
  for (int64_t n = 1;; ++n) {
    {
      FailNthCall(n, CUDA_ERROR_OUT_OF_MEMORY);
      const auto offer = ExportBuffer(*exporter.storage, buffer.handle());
      const bool worked =
          offer.ok() && ImportBuffer(*importer.storage, offer->ticket).ok();
      if (!StopFailing()) break;
      failures += worked ? 0 : 1;
      if (offer.ok() && !worked) {
        EXPECT_OK(ImportBuffer(*importer.storage, offer->ticket)) << n;
      }
    }
    ASSERT_OK(importer.storage->pool().Trim());
    ASSERT_EQ(CurrentUsage().reserved_bytes, before.reserved_bytes) << n;
    ASSERT_EQ(CurrentUsage().memory_handles, before.memory_handles) << n;
    ASSERT_EQ(OpenDescriptorCount(), descriptors) << n;
  }
  EXPECT_GT(failures, 10);
}

TEST_F(Sharing, AForkedChildCannotUseOrEndItsParentsLink) {
  const Party party;
  const UniqueBuffer buffer = party.New(1);
  Export offer = party.Offer(buffer);
  ASSERT_OK_AND_ASSIGN(ImportedBuffer imported,
                       ImportBuffer(*party.storage, offer.ticket));
  Synchronize(party.stream);
  ExpectPassesInForkedChild([&] {
    EXPECT_THAT(imported.link.Signal(nullptr), FailsWith(kUnavailable, "fork"));
    EXPECT_THAT(ImportBuffer(*party.storage, offer.ticket),
                FailsWith(kUnavailable, "fork"));
    imported = {};
  });
  ASSERT_OK(imported.link.Signal(party.stream.handle));
  EXPECT_OK(offer.link.Wait());
}

}  // namespace
}  // namespace stowage::test
