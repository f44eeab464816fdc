// Gives another process a device buffer: the same memory, at an address of its
// own. docs/sharing.md has an example.
//
// An export makes a ticket, and an import redeems it. SendTicket and
// ReceiveTicket carry it over a Unix socket, but any way to pass bytes and
// descriptors will do. The memory lasts until both sides have freed it, in any
// order, and outlives a process that dies. No call needs a current context.

#ifndef STOWAGE_CUDA_BACKEND_SHARE_SHARE_H_
#define STOWAGE_CUDA_BACKEND_SHARE_SHARE_H_

#include <cuda.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "stowage/cuda_backend/cuda_device.h"
#include "stowage/cuda_backend/cuda_storage.h"
#include "stowage/cuda_backend/share/share_link.h"    // IWYU pragma: export
#include "stowage/cuda_backend/share/share_ticket.h"  // IWYU pragma: export
#include "stowage/runtime/buffer/unique_buffer.h"

namespace stowage {

struct Export {
  ShareTicket ticket;
  ShareLink link;
};

// Exports the whole of a live buffer that was allocated as shareable, as the
// work queued so far on the storage's stream will leave it. Does not block.
// Export once for each import. Fails as Get does, with kInvalidArgument for any
// other buffer or a part of one, and with kCapturing in a capture.
absl::StatusOr<Export> ExportBuffer(CudaStorage& storage,
                                    const StorageHandle& handle);
// The same for what Malloc returned for `size`, behind the work on `stream`. A
// pointer that is not live is refused.
absl::StatusOr<Export> ExportPointer(CudaDevice& device, CUdeviceptr pointer,
                                     uint64_t size, CUstream stream);

struct ImportedBuffer {
  // Like any other of the storage's, for launches, copies, borrows and graphs.
  UniqueBuffer buffer;
  ShareLink link;
};

// Checks the ticket, waits for the work that the exporter had queued, and maps
// the buffer. Once it is freed and this process's work on it has passed, the
// pool's next import, slow allocation or trim unmaps it.
//
// Fails as ShareLink::Wait does, and with kInvalidArgument for a ticket that is
// malformed, used, or for another device than DeviceOfTicket. After a failure,
// a timeout too, the ticket is as good as it was.
absl::StatusOr<ImportedBuffer> ImportBuffer(CudaStorage& storage,
                                            const ShareTicket& ticket,
                                            Timeout timeout = kNoTimeout);

}  // namespace stowage

#endif  // STOWAGE_CUDA_BACKEND_SHARE_SHARE_H_
