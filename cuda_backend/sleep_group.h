#ifndef STOWAGE_CUDA_BACKEND_SLEEP_GROUP_H_
#define STOWAGE_CUDA_BACKEND_SLEEP_GROUP_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/storage.h"

namespace stowage {

struct Range;

// Buffers whose device memory can be given back for a while, and then returns
// at the same addresses, so that pointers and captured graphs stay good. A
// buffer joins through its Placement.
//
// While the group sleeps, its buffers can be freed, but allocating, resizing,
// resolving or copying one fails with kAsleep. Raw pointers and graphs are
// unchecked: work that touches a sleeping buffer faults. Thread-safe. No call
// needs a current context or harms a capture.
class SleepGroup final : public GroupPlace {
 public:
  // `label` names the group in errors.
  static absl::StatusOr<std::unique_ptr<SleepGroup>> Create(
      std::shared_ptr<CudaDevice> device, std::string label);
  static absl::StatusOr<std::unique_ptr<SleepGroup>> Create(CudaDevice& device,
                                                            std::string label) {
    return Create(device.shared_from_this(), std::move(label));
  }

  // Buffers may outlive their group. If it is asleep, they can only be freed.
  ~SleepGroup();

  const std::string& label() const { return label_; }
  CudaDevice& device() const { return *device_; }
  bool asleep() const;

  // Waits for the device, copies the contents into buffers of `keep_in`, such
  // as a pinned or a disk storage, and gives the device memory back. Null
  // discards the contents. The storage is not needed after the call. If the
  // contents cannot be kept, the group stays awake. A group that is asleep
  // keeps what it has.
  absl::Status Sleep(Storage* keep_in);
  // The same, with buffers from `allocate`: for a storage that has a lock.
  using Allocate = absl::FunctionRef<absl::StatusOr<Buffer>(uint64_t size)>;
  absl::Status SleepInto(Allocate allocate);

  // For a launch or a copy that may coincide with another thread's Sleep.
  // Sleep waits until the result is gone, which must be before the group is.
  // Does not block: fails with kAsleep if a Sleep has begun.
  absl::StatusOr<std::shared_ptr<void>> KeepAwake();

  // Waits for the device. The contents are back when it returns, or unspecified
  // if they were discarded. If it fails, as for lack of memory, the group
  // sleeps on with nothing lost. Does nothing if the group is awake.
  absl::Status Wake();

 private:
  // By the address of the page.
  using Contents = absl::flat_hash_map<uint64_t, Buffer>;

  SleepGroup(std::shared_ptr<CudaDevice> device, std::string label,
             Annex& annex);

  Buffer OnDevice(Range page) const;
  // Null discards the contents.
  absl::Status FallAsleep(const Allocate* allocate);
  absl::StatusOr<Contents> Save(const std::vector<Range>& pages,
                                Allocate allocate) const;
  absl::Status Restore(const std::vector<Range>& pages);
  absl::Status InTurn(absl::FunctionRef<absl::Status()> change);

  const std::string label_;

  // Held for a whole Sleep or Wake, and so while an out-of-memory handler runs.
  std::recursive_mutex mutex_;
  bool busy_ = false;
  Contents kept_;

  // Guards the rest, and takes no other lock.
  std::mutex users_mutex_;
  std::condition_variable user_left_;
  // The results of KeepAwake that live.
  int users_ = 0;
  bool falling_asleep_ = false;
};

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SLEEP_GROUP_H_
