#include "stowage/cuda_backend/cuda_event.h"

#include <utility>

#include "stowage/runtime/error.h"
#include "stowage/runtime/pool/mapping.h"

namespace stowage {
namespace {

constexpr size_t kMaxSpareEvents = 32;

}  // namespace

CudaEvent::CudaEvent(std::shared_ptr<EventCache> cache, CUevent handle)
    : cache_(std::move(cache)), handle_(handle) {}

CudaEvent::~CudaEvent() { cache_->GiveBack(handle_); }

CUresult CudaEvent::Query() const {
  const Driver& driver = cache_->context_.driver();
  const RelaxedCaptureMode relaxed(driver);
  return relaxed.status().ok() ? driver.EventQuery(handle_)
                               : CUDA_ERROR_NOT_READY;
}

bool CudaEvent::Passed() {
  if (!passed_ && Query() == CUDA_SUCCESS) passed_ = true;
  return passed_;
}

EventCache::~EventCache() {
  for (CUevent handle : spare_) Destroy(handle);
}

absl::StatusOr<std::shared_ptr<CudaEvent>> EventCache::Take() {
  CUevent handle = nullptr;
  if (const std::lock_guard lock(mutex_); !spare_.empty()) {
    handle = spare_.back();
    spare_.pop_back();
  }
  if (handle == nullptr) {
    const Driver& driver = context_.driver();
    STOWAGE_RETURN_IF_ERROR(
        CudaStatus(driver, driver.EventCreate(&handle, CU_EVENT_DISABLE_TIMING),
                   "cuEventCreate"));
  }
  return std::make_shared<CudaEvent>(shared_from_this(), handle);
}

void EventCache::GiveBack(CUevent handle) {
  if (InForkedChild()) return;
  if (const std::lock_guard lock(mutex_); spare_.size() < kMaxSpareEvents) {
    spare_.push_back(handle);
    return;
  }
  Destroy(handle);
}

void EventCache::Destroy(CUevent handle) const {
  if (InForkedChild()) return;
  const Driver& driver = context_.driver();
  Insist([&] {
    return CudaStatus(driver, driver.EventDestroy(handle), "cuEventDestroy");
  }).IgnoreError();
}

}  // namespace stowage
