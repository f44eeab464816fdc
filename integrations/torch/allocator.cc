// The PyTorch adapter's one translation unit, and the functions that Python
// calls. PyTorch's allocator interface changes between releases, so
// stowage.torch compiles this against the installed one.

#include "stowage/integrations/torch/allocator.h"

#include <exception>
#include <string>

#include "stowage/integrations/torch/placements.h"
#include "stowage/integrations/torch/sharing.h"

using stowage::torch::Placements;

extern "C" {

// False, with nothing changed, if an allocator has already started.
C10_EXPORT bool stowage_torch_install() {
  auto& current = stowage::torch::api::allocator;
  if (current.load()->initialized()) return false;
  // Never destroyed: tensors may be freed at exit.
  static auto* const allocator = new stowage::torch::Allocator(*current);
  current = allocator;
  // torch.accelerator looks here.
  c10::SetAllocator(c10::kCUDA, allocator);
  return true;
}

// A null `group` sets the enclosing blocks aside.
C10_EXPORT void stowage_torch_enter_group(int device,
                                          stowage_sleep_group* group) {
  Placements::Enter(device, {.group = group});
}

C10_EXPORT void stowage_torch_enter_shareable() {
  Placements::Enter(Placements::kEveryDevice, {.shareable = 1});
}

C10_EXPORT void stowage_torch_leave() { Placements::Leave(); }

struct Shareable {
  uint64_t share_id = 0;
  // As allocated.
  uint64_t size = 0;
  // Null, or why it failed, which is good until this thread's next call.
  const char* failure = nullptr;
  bool out_of_memory = false;
};

C10_EXPORT Shareable stowage_torch_make_shareable(c10::StorageImpl* storage) {
  thread_local std::string failure;
  try {
    auto& memory = stowage::torch::TensorMemory::Get();
    const stowage::torch::Block block = MakeShareable(memory, *storage);
    return {.share_id = block.share_id, .size = memory.AllocatedSize(block)};
  } catch (const c10::OutOfMemoryError& error) {
    failure = error.what_without_backtrace();
    return {.failure = failure.c_str(), .out_of_memory = true};
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  return {.failure = failure.c_str()};
}

}  // extern "C"
