// Moves buffers between processes and machines through NVIDIA's NIXL.

#ifndef STOWAGE_INTEGRATIONS_NIXL_NIXL_AGENT_H_
#define STOWAGE_INTEGRATIONS_NIXL_NIXL_AGENT_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stowage/integrations/nixl/nixl_library.h"
#include "stowage/runtime/buffer/buffer.h"
#include "stowage/runtime/pool/fork.h"

namespace stowage {

// A region in NIXL's terms.
struct NixlDescriptor {
  // The values are those of nixl_mem_t.
  enum class Type { kDram = 0, kVram = 1, kFile = 4 };

  static NixlDescriptor Of(const Region& region);

  // For a file, the offset.
  uint64_t address = 0;
  uint64_t length = 0;
  // The GPU's ordinal or the file's descriptor; 0 for DRAM.
  uint64_t device = 0;
  Type type = Type::kDram;

  friend bool operator==(const NixlDescriptor&,
                         const NixlDescriptor&) = default;
};

class NixlAgent;

// A transfer under way, which keeps its local buffers alive. Destroying it
// waits. Serves one thread at a time.
class NixlTransfer {
 public:
  NixlTransfer(const NixlTransfer&) = delete;
  NixlTransfer& operator=(const NixlTransfer&) = delete;
  ~NixlTransfer();

  // Never blocks.
  absl::StatusOr<bool> IsDone();
  absl::Status Wait();

 private:
  friend class NixlAgent;

  NixlTransfer(std::shared_ptr<NixlAgent> agent, std::vector<Buffer> ends,
               std::string peer);

  // Takes NIXL's latest word on the request.
  void SetState(int state);

  const std::shared_ptr<NixlAgent> agent_;
  const std::vector<Buffer> ends_;
  const std::string peer_;
  void* request_ = nullptr;
  int state_ = NixlLibrary::kInProgress;
};

// One party to transfers: over UCX with peers, and over POSIX I/O with files.
// It lives as long as any buffer that it has registered. Thread-safe.
//
// A peer that has the metadata can read and write every registered buffer, at
// any time: tell it when, and keep a buffer for as long as it may.
class NixlAgent : public std::enable_shared_from_this<NixlAgent> {
 public:
  using Started = absl::StatusOr<std::unique_ptr<NixlTransfer>>;

  // NIXL knows nothing of streams, and even a new buffer's memory may still be
  // in use by its stream's earlier work.
  enum class Ordering {
    // Register and each transfer first wait for the buffer's storage's stream.
    kBehindStreams,
    // They do not, so a transfer can overlap that stream's later work.
    kByCaller,
  };

  // `name` is unique among the peers. `library` is the path of the wheel's
  // libnixl_capi.so; without it this fails with kUnavailable.
  static absl::StatusOr<std::shared_ptr<NixlAgent>> Create(
      const std::string& name, const std::string& library,
      Ordering ordering = Ordering::kBehindStreams);
  ~NixlAgent();

  // Registers the whole that `buffer` was cut from, as "nixl/<name>", unless it
  // is already. After a failure the buffer is as it was. A SleepGroup's buffer
  // wakes with other pages: deregister it before the group sleeps.
  absl::StatusOr<NixlDescriptor> Register(const Buffer& buffer);

  // What a peer needs to reach the buffers registered so far. Carry it over any
  // channel that you trust, with the buffers' regions.
  absl::StatusOr<std::string> Metadata();
  // Returns the peer's name.
  absl::StatusOr<std::string> AddPeer(const std::string& metadata);
  // Fails with kInvalidArgument until its transfers are seen done: NIXL would
  // report them as failed, and go on moving their bytes.
  absl::Status RemovePeer(const std::string& peer);

  // These register their buffers. The two ends have the same size.
  Started Read(const Buffer& to, const std::string& peer, const Region& from);
  Started Write(const std::string& peer, const Region& to, const Buffer& from);
  // Within this process: between a file and host memory, which is how a file's
  // bytes get to and from a peer.
  Started Copy(const Buffer& to, const Buffer& from);

 private:
  friend class NixlTransfer;
  class Entry;

  NixlAgent(const NixlLibrary& nixl, std::string name, Ordering ordering)
      : nixl_(nixl), name_(std::move(name)), ordering_(ordering) {}

  absl::Status AddBackend(const char* plugin);
  // The first of `ends` is the local one.
  Started Start(int operation, std::vector<Buffer> ends,
                const std::string& peer, const Region& remote);

  const NixlLibrary nixl_;
  const std::string name_;
  const Ordering ordering_;
  const ProcessMark process_;
  void* handle_ = nullptr;
  // Makes looking for a registration and adding it one step.
  std::mutex registering_;
  std::mutex busy_peers_mutex_;
  // Once for each transfer that is under way.
  std::multiset<std::string> busy_peers_;
};

}  // namespace stowage

#endif  // STOWAGE_INTEGRATIONS_NIXL_NIXL_AGENT_H_
