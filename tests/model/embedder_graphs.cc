// Captures, which the library is never told about. A graph checks the bytes of
// every buffer that it was captured with, each time it is replayed, however
// long ago they were freed.

#include <algorithm>
#include <memory>
#include <utility>

#include "gtest/gtest.h"
#include "stowage/tests/model/embedder.h"
#include "stowage/tests/support/status_macros.h"
#include "stowage/tests/support/test_driver.h"

namespace stowage::model {
namespace {

constexpr size_t kMostGraphs = 6;

void Await(const Queue& queue, const test::RecordedEvent& event) {
  const test::OnDevice on_device(queue.stream.device);
  EXPECT_CUDA(event.AwaitOn(queue.stream));
}

}  // namespace

bool Embedder::MayLaunch(const Queue& queue) const {
  if (queue.gone) return false;
  if (queue.capturing) return !capture_->ruined;
  // The legacy stream would join the per-thread stream's capture.
  return &queue != queues_[kLegacy].get() || !queues_[kPerThread]->capturing;
}

bool Embedder::MayLaunchOn(const Queue& queue, const Buffer& buffer) const {
  if (!MayLaunch(queue) || buffer.asleep()) return false;
  if (buffer.maker == nullptr) return true;
  return queue.capturing ? buffer.maker == capture_
                         : buffer.maker.get() == replayed_;
}

void Embedder::BeginCapture(const QueuePtr& queue, uint32_t manner) {
  if (capture_ != nullptr || graphs_.size() == kMostGraphs ||
      !MayCapture(queue)) {
    return;
  }
  capture_ = std::make_shared<Graph>();
  capture_->device = queue->stream.device;
  capture_->series = manner % 2 == 1 ? grouped_ : std::make_shared<Series>();
  AddToCapture(queue);
  capture_->graph = std::make_unique<test::TestGraph>(
      queue->stream, static_cast<CUstreamCaptureMode>(manner / 2 % 3));
}

// Other threads use the legacy stream whenever they like.
bool Embedder::MayCapture(const QueuePtr& queue) const {
  return queue->owned != nullptr ||
         (queue == queues_[kPerThread] && !machine_.has_threads);
}

void Embedder::AddToCapture(const QueuePtr& queue) {
  capture_->prerequisites.push_back(SealPointers(queue));
  capture_->queues.push_back(queue);
  queue->capturing = true;
  EXPECT_OK(machine_.devices[capture_->device]->SetGraphGroup(
      queue->stream.handle, capture_->series->group));
}

void Embedder::ForkCapture(const QueuePtr& queue) {
  if (capture_ == nullptr || capture_->ruined || queue->capturing ||
      queue->stream.device != capture_->device || !MayCapture(queue)) {
    return;
  }
  AddToCapture(queue);
  Await(*queue, test::RecordedEvent(capture_->queues.front()->stream));
}

void Embedder::RuinCapture() {
  if (capture_ == nullptr) return;
  const test::OnDevice on_device(capture_->device);
  EXPECT_NE(
      test::RawDriver().StreamQuery(capture_->queues.front()->stream.handle),
      CUDA_SUCCESS);
  capture_->ruined = true;
}

void Embedder::EndCapture() {
  if (capture_ == nullptr) return;
  const std::shared_ptr<Graph> graph = std::exchange(capture_, nullptr);
  const std::vector<QueuePtr> queues = std::exchange(graph->queues, {});
  for (const QueuePtr& queue : queues) {
    queue->capturing = false;
    if (queue != queues.front() && !graph->ruined) {
      Await(*queues.front(), test::RecordedEvent(queue->stream));
    }
  }
  const CUresult result = graph->graph->End();
  EXPECT_EQ(result == CUDA_SUCCESS, !graph->ruined)
      << "cuStreamEndCapture gave " << result;
  if (result == CUDA_SUCCESS) graphs_.push_back(graph);
}

// The capture in progress has work on the buffer.
void Embedder::NoteCaptured(Buffer& buffer) {
  if (buffer.maker == nullptr) buffer.read_only = true;
  if (buffer.group == nullptr ||
      std::ranges::count(capture_->groups, buffer.group) > 0) {
    return;
  }
  capture_->groups.push_back(buffer.group);
  buffer.group->graphs.push_back(capture_);
}

// Checks the graph's outputs at once, before another replay overwrites them.
void Embedder::Replay(const QueuePtr& queue, uint8_t pick) {
  if (graphs_.empty() || queue->capturing || !MayLaunch(*queue)) return;
  const std::shared_ptr<Graph> graph = graphs_.rbegin()[pick % graphs_.size()];
  if (queue->stream.device != graph->device || graph->lost_its_inputs ||
      std::ranges::any_of(graph->groups, &Group::asleep)) {
    return;
  }
  for (const EventPtr& event : graph->prerequisites) Await(*queue, *event);
  EventPtr& last_replay = graph->series->last_replay;
  if (last_replay != nullptr) Await(*queue, *last_replay);
  graph->graph->Launch(queue->stream);
  replayed_ = graph.get();
  for (const BufferPtr& buffer : buffers_) {
    if (buffer->maker == graph) Use(queue, *buffer, {});
  }
  replayed_ = nullptr;
  last_replay = std::make_shared<test::RecordedEvent>(queue->stream);
}

void Embedder::DestroyGraph(uint8_t pick) {
  if (graphs_.empty()) return;
  const auto graph = graphs_.end() - 1 - pick % std::ssize(graphs_);
  (*graph)->graph = nullptr;
  graphs_.erase(graph);
}

}  // namespace stowage::model
