// Buffers in files that the user names and keeps.

#ifndef STOWAGE_RUNTIME_BUFFER_FILE_BUFFER_H_
#define STOWAGE_RUNTIME_BUFFER_FILE_BUFFER_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "stowage/runtime/buffer/buffer.h"

namespace stowage {

// The first `size` bytes of the file, which is made or lengthened if need be,
// with its disk space set aside. What it holds stays, and it is never shortened
// or deleted. On a full disk, or past a quota or `ulimit -f`, this fails with
// kOutOfMemory, and leaves no new file or new length behind.
absl::StatusOr<Buffer> OpenFileBuffer(const std::string& path, uint64_t size);

// All of an existing file, read-only.
absl::StatusOr<Buffer> OpenFileBufferForReading(const std::string& path);

// Any disk buffer's bytes as system memory, which keeps that buffer alive.
// Writes go to the file.
absl::StatusOr<Buffer> MapBuffer(const Buffer& disk);

// Where a view from MapBuffer lies in its file. Any other buffer's own region.
Region UnmappedRegionOf(const Buffer& buffer);

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_FILE_BUFFER_H_
