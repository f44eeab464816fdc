#include "stowage/integrations/nixl/nixl_agent.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "stowage/cuda_backend/context.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/runtime/buffer/host_copy.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

using Kind = StorageKind::Type;
using Handle = std::unique_ptr<void, int (*)(void*)>;

// What UCX's own driver calls need: it finds out what device memory is through
// the thread's context, and its queries would ruin a capture.
class UcxScope {
 public:
  absl::Status Enter(const Region& region) {
    if (region.kind.type != Kind::kDevice) return absl::OkStatus();
    STOWAGE_ASSIGN_OR_RETURN(const Context* context,
                             Context::Get(region.kind.device));
    STOWAGE_RETURN_IF_ERROR(current_.emplace(*context).status());
    return relaxed_.emplace(context->driver()).status();
  }

 private:
  std::optional<ScopedContext> current_;
  std::optional<RelaxedCaptureMode> relaxed_;
};

absl::StatusOr<Handle> TransferList(const NixlLibrary& nixl,
                                    const Region& region) {
  const NixlDescriptor descriptor = NixlDescriptor::Of(region);
  void* list = nullptr;
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl.create_xfer_dlist(static_cast<int>(descriptor.type), &list),
      "making a list"));
  Handle owned(list, nixl.destroy_xfer_dlist);
  // NIXL gives each entry one read or write, which Linux ends short of 2 GiB.
  constexpr uint64_t kLongestEntry = uint64_t{1} << 30;
  for (uint64_t done = 0; done < descriptor.length; done += kLongestEntry) {
    const uint64_t length = std::min(kLongestEntry, descriptor.length - done);
    STOWAGE_RETURN_IF_ERROR(
        NixlStatus(nixl.xfer_dlist_add_desc(list, descriptor.address + done,
                                            length, descriptor.device),
                   "making a list"));
  }
  return owned;
}

}  // namespace

NixlDescriptor NixlDescriptor::Of(const Region& region) {
  if (region.kind.cpu_reachable()) return {region.address, region.size};
  return {region.address, region.size,
          static_cast<uint64_t>(region.kind.device),
          region.kind.type == Kind::kDisk ? Type::kFile : Type::kVram};
}

class NixlAgent::Entry final : public Registration {
 public:
  static absl::StatusOr<std::unique_ptr<Registration>> Create(
      std::shared_ptr<NixlAgent> agent, const Region& region) {
    const NixlLibrary& nixl = agent->nixl_;
    const NixlDescriptor descriptor = NixlDescriptor::Of(region);
    const std::string doing = absl::StrCat("registering ", region.ToString());
    UcxScope scope;
    STOWAGE_RETURN_IF_ERROR(scope.Enter(region));
    void* list = nullptr;
    STOWAGE_RETURN_IF_ERROR(NixlStatus(
        nixl.create_reg_dlist(static_cast<int>(descriptor.type), &list),
        doing));
    Handle owned(list, nixl.destroy_reg_dlist);
    STOWAGE_RETURN_IF_ERROR(NixlStatus(
        nixl.reg_dlist_add_desc(list, descriptor.address, descriptor.length,
                                descriptor.device, nullptr, 0),
        doing));
    STOWAGE_RETURN_IF_ERROR(
        NixlStatus(nixl.register_mem(agent->handle_, list, nullptr), doing));
    return std::make_unique<Entry>(std::move(agent), region, std::move(owned));
  }

  Entry(std::shared_ptr<NixlAgent> agent, const Region& region, Handle list)
      : agent_(std::move(agent)), region_(region), list_(std::move(list)) {}
  ~Entry() override {
    UcxScope scope;
    scope.Enter(region_).IgnoreError();
    agent_->nixl_.deregister_mem(agent_->handle_, list_.get(), nullptr);
  }

  const NixlAgent* agent() const { return agent_.get(); }

 private:
  const std::shared_ptr<NixlAgent> agent_;
  const Region region_;
  const Handle list_;
};

absl::StatusOr<std::shared_ptr<NixlAgent>> NixlAgent::Create(
    const std::string& name, const std::string& library, Ordering ordering) {
  STOWAGE_ASSIGN_OR_RETURN(const NixlLibrary nixl, NixlLibrary::Open(library));
  std::shared_ptr<NixlAgent> agent(new NixlAgent(nixl, name, ordering));
  // Without RDMA, the progress thread is what serves a peer's reads and writes.
  const NixlLibrary::AgentConfig config{
      .has_progress_thread = true,
      .thread_sync = NixlLibrary::kStrictThreadSync,
      .workers = 1,
      .progress_delay_us = 1000};
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl.create_configured_agent(name.c_str(), &config, &agent->handle_),
      absl::StrCat("making the agent \"", name, "\"")));
  STOWAGE_RETURN_IF_ERROR(agent->AddBackend("UCX"));
  STOWAGE_RETURN_IF_ERROR(agent->AddBackend("POSIX"));
  return agent;
}

NixlAgent::~NixlAgent() {
  // A forked child would wait for threads that it does not have.
  if (handle_ != nullptr && !process_.inherited()) nixl_.destroy_agent(handle_);
}

absl::Status NixlAgent::AddBackend(const char* plugin) {
  const std::string doing = absl::StrCat("starting its ", plugin, " backend");
  void* types = nullptr;
  void* settings = nullptr;
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl_.get_plugin_params(handle_, plugin, &types, &settings), doing));
  nixl_.destroy_mem_list(types);
  const Handle owned(settings, nixl_.destroy_params);
  void* backend = nullptr;
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl_.create_backend(handle_, plugin, settings, &backend), doing));
  // Only a handle: the backend itself is the agent's.
  nixl_.destroy_backend(backend);
  return absl::OkStatus();
}

absl::StatusOr<NixlDescriptor> NixlAgent::Register(const Buffer& buffer) {
  STOWAGE_RETURN_IF_ERROR(CheckAwake(buffer));
  if (ordering_ == Ordering::kBehindStreams) {
    STOWAGE_RETURN_IF_ERROR(WaitForStorageOf(buffer));
  }
  const std::string key = absl::StrCat("nixl/", name_);
  const std::lock_guard lock(registering_);
  const auto* entry = dynamic_cast<Entry*>(buffer.FindRegistration(key));
  if (buffer.size() > 0 && (entry == nullptr || entry->agent() != this)) {
    STOWAGE_RETURN_IF_ERROR(buffer.Register(key, [&](const Region& whole) {
      return Entry::Create(shared_from_this(), whole);
    }));
  }
  return NixlDescriptor::Of(buffer.region());
}

absl::StatusOr<std::string> NixlAgent::Metadata() {
  void* data = nullptr;
  size_t size = 0;
  STOWAGE_RETURN_IF_ERROR(NixlStatus(nixl_.get_local_md(handle_, &data, &size),
                                     "gathering metadata"));
  std::string metadata(static_cast<const char*>(data), size);
  std::free(data);
  return metadata;
}

absl::StatusOr<std::string> NixlAgent::AddPeer(const std::string& metadata) {
  char* text = nullptr;
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl_.load_remote_md(handle_, metadata.data(), metadata.size(), &text),
      "reading a peer's metadata"));
  std::string peer = text;
  std::free(text);
  return peer;
}

absl::Status NixlAgent::RemovePeer(const std::string& peer) {
  const std::lock_guard lock(busy_peers_mutex_);
  if (busy_peers_.contains(peer)) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("a transfer with \"", peer,
                                  "\" is under way: wait for it first"));
  }
  return NixlStatus(nixl_.invalidate_remote_md(handle_, peer.c_str()),
                    absl::StrCat("removing the peer \"", peer, "\""));
}

NixlAgent::Started NixlAgent::Read(const Buffer& to, const std::string& peer,
                                   const Region& from) {
  STOWAGE_RETURN_IF_ERROR(to.CheckWritable());
  return Start(NixlLibrary::kRead, {to}, peer, from);
}

NixlAgent::Started NixlAgent::Write(const std::string& peer, const Region& to,
                                    const Buffer& from) {
  return Start(NixlLibrary::kWrite, {from}, peer, to);
}

// To NIXL a file is always the remote end.
NixlAgent::Started NixlAgent::Copy(const Buffer& to, const Buffer& from) {
  STOWAGE_RETURN_IF_ERROR(CheckCopy(to, from, std::nullopt).status());
  const bool writes = to.kind().type == Kind::kDisk;
  if (!(writes ? from : to).kind().cpu_reachable() ||
      (writes ? to : from).kind().type != Kind::kDisk) {
    return MakeError(
        ErrorKind::kInvalidArgument,
        absl::StrCat("NIXL copies between a file and host memory: use a Copier",
                     " from ", from.kind().ToString(), " to ",
                     to.kind().ToString()));
  }
  return writes ? Start(NixlLibrary::kWrite, {from, to}, name_, to.region())
                : Start(NixlLibrary::kRead, {to, from}, name_, from.region());
}

NixlAgent::Started NixlAgent::Start(int operation, std::vector<Buffer> ends,
                                    const std::string& peer,
                                    const Region& remote) {
  const Region local = ends.front().region();
  const std::string doing =
      absl::StrCat("moving bytes between ", local.ToString(), " and ",
                   remote.ToString(), " of \"", peer, "\"");
  if (local.size != remote.size) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat("the sizes differ in ", doing));
  }
  for (const Buffer& end : ends) {
    STOWAGE_RETURN_IF_ERROR(Register(end).status());
  }
  std::unique_ptr<NixlTransfer> transfer(
      new NixlTransfer(shared_from_this(), std::move(ends), peer));
  if (local.size == 0) {
    transfer->SetState(NixlLibrary::kDone);
    return transfer;
  }

  UcxScope scope;
  STOWAGE_RETURN_IF_ERROR(scope.Enter(local));
  STOWAGE_ASSIGN_OR_RETURN(const Handle here, TransferList(nixl_, local));
  STOWAGE_ASSIGN_OR_RETURN(const Handle there, TransferList(nixl_, remote));
  STOWAGE_RETURN_IF_ERROR(NixlStatus(
      nixl_.create_xfer_req(handle_, operation, here.get(), there.get(),
                            peer.c_str(), &transfer->request_, nullptr),
      doing));
  transfer->SetState(nixl_.post_xfer_req(handle_, transfer->request_, nullptr));
  STOWAGE_RETURN_IF_ERROR(NixlStatus(transfer->state_, doing));
  return transfer;
}

NixlTransfer::NixlTransfer(std::shared_ptr<NixlAgent> agent,
                           std::vector<Buffer> ends, std::string peer)
    : agent_(std::move(agent)), ends_(std::move(ends)), peer_(std::move(peer)) {
  const std::lock_guard lock(agent_->busy_peers_mutex_);
  agent_->busy_peers_.insert(peer_);
}

void NixlTransfer::SetState(int state) {
  if (state_ != NixlLibrary::kInProgress || state == state_) return;
  state_ = state;
  const std::lock_guard lock(agent_->busy_peers_mutex_);
  agent_->busy_peers_.erase(agent_->busy_peers_.find(peer_));
}

NixlTransfer::~NixlTransfer() {
  if (agent_->process_.inherited()) return;
  if (request_ != nullptr) Wait().IgnoreError();
  SetState(NixlLibrary::kDone);
  if (request_ == nullptr) return;
  agent_->nixl_.release_xfer_req(agent_->handle_, request_);
  agent_->nixl_.destroy_xfer_req(request_);
}

absl::StatusOr<bool> NixlTransfer::IsDone() {
  if (state_ == NixlLibrary::kInProgress) {
    UcxScope scope;
    STOWAGE_RETURN_IF_ERROR(scope.Enter(ends_.front().region()));
    SetState(agent_->nixl_.get_xfer_status(agent_->handle_, request_));
  }
  STOWAGE_RETURN_IF_ERROR(NixlStatus(state_, "transferring"));
  return state_ != NixlLibrary::kInProgress;
}

absl::Status NixlTransfer::Wait() {
  while (true) {
    STOWAGE_ASSIGN_OR_RETURN(const bool done, IsDone());
    if (done) return absl::OkStatus();
    std::this_thread::yield();
  }
}

}  // namespace stowage
