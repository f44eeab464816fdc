// With pointers the embedder puts a reader behind the writer. Keeping the
// memory until every reader has passed is left to the library.

#include <algorithm>
#include <memory>

#include "gtest/gtest.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {

// A default stream's handle means that of the pointer's own device.
bool Embedder::MayPass(const Queue& queue, const Buffer& buffer) const {
  return queue.owned != nullptr || queue.stream.device == buffer.device();
}

// A stream that is `about_to_free` the buffer need not be recorded.
bool Embedder::UsePointer(const QueuePtr& queue, Buffer& buffer, Access access,
                          bool about_to_free) {
  if (!MayLaunchOn(*queue, buffer) || !MayPass(*queue, buffer)) return false;
  CudaDevice& device = *machine_.devices[buffer.device()];
  const bool at_home = queue == buffer.owner;
  const bool made_here = queue->capturing && buffer.maker != nullptr;
  EXPECT_EQ(buffer.pointer % 256, 0);
  if (!at_home) {
    EXPECT_OK(
        Call([&] { return device.EnablePeerAccess(queue->stream.device); }));
    buffer.read_only = true;
  }
  if (!at_home && buffer.maker == nullptr) {
    if (buffer.written == nullptr) {
      if (!MayLaunch(*buffer.owner)) return false;
      buffer.written =
          std::make_shared<test::RecordedEvent>(buffer.owner->stream);
    }
    if (queue->capturing) {
      capture_->prerequisites.push_back(buffer.written);
    } else {
      const test::OnDevice on_device(queue->stream.device);
      EXPECT_CUDA(buffer.written->AwaitOn(queue->stream));
    }
  } else if (!at_home && made_here) {
    const test::OnDevice on_device(queue->stream.device);
    EXPECT_CUDA(
        test::RecordedEvent(buffer.owner->stream).AwaitOn(queue->stream));
  }
  // A graph keeps what its capture made, freed or recorded.
  const bool known =
      made_here ? at_home
                : at_home && !queue->capturing && buffer.maker == nullptr;
  if (!known && !about_to_free) {
    EXPECT_OK(Call([&] {
      return device.RecordStream(buffer.pointer, queue->stream.handle);
    }));
    if (std::ranges::count(buffer.recorded, queue) == 0) {
      buffer.recorded.push_back(queue);
    }
  }
  Launch(*queue, buffer, buffer.pointer, access);
  return true;
}

void Embedder::FreePointer(const QueuePtr& queue, Buffer& buffer) {
  EXPECT_OK(Call([&] {
    return machine_.devices[buffer.device()]->Free(buffer.pointer,
                                                   queue->stream.handle);
  }));
}

// For a stream that is about to take no more events. Returns its last.
EventPtr Embedder::SealPointers(const QueuePtr& queue) {
  auto event = std::make_shared<const test::RecordedEvent>(queue->stream);
  for (const BufferPtr& buffer : buffers_) {
    if (buffer->owner == queue && !buffer->handle && buffer->maker == nullptr &&
        buffer->written == nullptr) {
      buffer->written = event;
      buffer->read_only = true;
    }
  }
  return event;
}

}  // namespace stowage::model
