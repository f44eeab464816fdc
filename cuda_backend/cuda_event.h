#ifndef STOWAGE_CUDA_BACKEND_CUDA_EVENT_H_
#define STOWAGE_CUDA_BACKEND_CUDA_EVENT_H_

#include <cuda.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/runtime/pool/fence.h"

namespace stowage {

class EventCache;

// A driver event that is recorded once, and then goes back to its cache.
class CudaEvent final : public Event {
 public:
  CudaEvent(std::shared_ptr<EventCache> cache, CUevent handle);
  ~CudaEvent() override;

  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  CUevent handle() const { return handle_; }
  bool Passed() override;
  // Whether it was recorded in a capture, which must have ended.
  bool WasCaptured() const { return Query() == CUDA_ERROR_INVALID_VALUE; }

 private:
  CUresult Query() const;

  const std::shared_ptr<EventCache> cache_;
  const CUevent handle_;
  std::atomic<bool> passed_{false};
};

// A few spare events of one context. Thread-safe, and takes no other lock.
class EventCache : public std::enable_shared_from_this<EventCache> {
 public:
  explicit EventCache(const Context& context) : context_(context) {}
  ~EventCache();

  // The context is current.
  absl::StatusOr<std::shared_ptr<CudaEvent>> Take();

 private:
  friend class CudaEvent;

  void GiveBack(CUevent handle);
  void Destroy(CUevent handle) const;

  const Context& context_;
  std::mutex mutex_;
  std::vector<CUevent> spare_;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_CUDA_EVENT_H_
