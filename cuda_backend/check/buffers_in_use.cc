#include "stowage/cuda_backend/check/buffers_in_use.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace stowage {

void BuffersInUse::Add(GuardedBuffer buffer) {
  const std::lock_guard lock(mutex_);
  const uint64_t address = buffer.bytes.begin;
  live_.emplace(address, std::move(buffer));
}

void BuffersInUse::SetId(uint64_t address, uint64_t id) {
  const std::lock_guard lock(mutex_);
  live_.at(address).id = id;
}

void BuffersInUse::Free(uint64_t address, FencePtr fence) {
  const std::lock_guard lock(mutex_);
  GuardedBuffer buffer = std::move(live_.extract(address).mapped());
  Line& line = lines_[fence->stream_key()];
  line.bytes += buffer.block.size;
  line.freed.push_back({std::move(buffer), std::move(fence)});
}

void BuffersInUse::PoisonLatestFrees(uint64_t stream_key,
                                     absl::FunctionRef<Fill(Range)> poison) {
  const std::lock_guard lock(mutex_);
  const auto line = lines_.find(stream_key);
  if (line == lines_.end()) return;
  auto& [freed, bytes] = line->second;
  for (auto it = freed.rbegin();
       it != freed.rend() && it->fence->event() == nullptr; ++it) {
    GuardedBuffer& buffer = it->buffer;
    if (buffer.poisoned) continue;
    const Fill fill = poison(buffer.bytes);
    buffer.poisoned = fill == Fill::kQueued;
    if (fill == Fill::kPerhapsCaptured) {
      bytes -= buffer.block.size;
      live_.emplace(buffer.bytes.begin, buffer);
      freed.erase(std::next(it).base());
      return;
    }
  }
}

std::vector<GuardedBuffer> BuffersInUse::TakePassed() {
  const std::lock_guard lock(mutex_);
  std::vector<GuardedBuffer> passed;
  for (auto it = lines_.begin(); it != lines_.end();) {
    auto& [freed, bytes] = it->second;
    while (!freed.empty() && freed.front().fence->Passed()) {
      bytes -= freed.front().buffer.block.size;
      passed.push_back(std::move(freed.front().buffer));
      freed.pop_front();
    }
    it = freed.empty() ? lines_.erase(it) : std::next(it);
  }
  return passed;
}

std::optional<GuardedBuffer> BuffersInUse::TakeFreed(uint64_t stream_key,
                                                     uint64_t size,
                                                     uint64_t spare) {
  const std::lock_guard lock(mutex_);
  const auto line = lines_.find(stream_key);
  if (line == lines_.end() || line->second.bytes <= spare) return std::nullopt;
  auto& [freed, bytes] = line->second;
  const auto match = std::ranges::find(
      freed, size, [](const Freed& one) { return one.buffer.bytes.size(); });
  if (match == freed.end()) return std::nullopt;
  GuardedBuffer buffer = std::move(match->buffer);
  bytes -= buffer.block.size;
  freed.erase(match);
  return buffer;
}

std::vector<GuardedBuffer> BuffersInUse::All() {
  const std::lock_guard lock(mutex_);
  std::vector<GuardedBuffer> all;
  all.reserve(live_.size());
  for (const auto& [address, buffer] : live_) all.push_back(buffer);
  for (const auto& [key, line] : lines_) {
    for (const Freed& one : line.freed) {
      all.emplace_back(one.buffer).poisoned = false;
    }
  }
  return all;
}

}  // namespace stowage
