#ifndef STOWAGE_CUDA_BACKEND_COPIER_H_
#define STOWAGE_CUDA_BACKEND_COPIER_H_

#include <cuda.h>

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/buffer/host_copy.h"
#include "stowage/runtime/pool/stream_clock.h"

namespace stowage {

class CudaStream;
class Staging;

// Fills and copies buffers of every kind, in the order of one stream, and
// behind the work so far on the streams of the buffers' own storages. Other
// streams must wait for this one before they use the result.
//
//   device to or from device or pinned   queued; the call does not wait
//   system or disk to device             the call reads the source
//   the rest                             the call waits, and then it is done
//
// Both ends stay alive until the copy is done, whatever the caller drops. A
// copier serves one thread at a time, needs no current context, and fails with
// kCapturing while its stream is being captured. It refuses another GPU's
// memory, except in a copy from device to device.
class Copier {
 public:
  // `stream` must outlive the copier.
  static absl::StatusOr<std::unique_ptr<Copier>> Create(
      int device = 0, CUstream stream = nullptr);

  // Waits.
  ~Copier();

  // Copies all of `from` into a buffer of the same size, or else the given
  // rows. Fails, with nothing written, as CheckCopy does.
  absl::Status Copy(const Buffer& to, const Buffer& from,
                    std::optional<Rows> rows = std::nullopt);

  absl::Status Fill(const Buffer& to, uint8_t value);

  // Waits until every fill and copy so far is done.
  absl::Status Wait();

 private:
  using Ends = std::initializer_list<const Buffer*>;

  explicit Copier(std::shared_ptr<CudaStream> stream);

  // Runs `work` in the stream's context, and then keeps the ends for it if it
  // has left anything `queued`.
  absl::Status Run(Ends ends, bool queued,
                   absl::FunctionRef<absl::Status()> work);
  absl::Status Transfer(const Buffer& to, const Buffer& from, const Rows& rows);
  bool IsOnThisStream(Lease& lease) const;
  absl::Status Keep(Ends ends);
  absl::Status Synchronize();

  const std::shared_ptr<CudaStream> stream_;
  const std::unique_ptr<Staging> staging_;
  StreamClock clock_;
  // Ends that no pool can keep, oldest first. Later calls let go of them.
  std::deque<std::pair<FencePtr, Buffer>> kept_;
  bool busy_ = false;
};

// Fails with kAsleep if the buffer's SleepGroup is asleep. Thread-safe.
absl::Status CheckAwake(const Buffer& buffer);

// Blocks until the work so far on the stream of the buffer's storage, if it has
// one, is done: for users that know no streams, such as a network card. Fails
// with kCapturing while that stream is being captured. Thread-safe.
absl::Status WaitForStorageOf(const Buffer& buffer);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_COPIER_H_
