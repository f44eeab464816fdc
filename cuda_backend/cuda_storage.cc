// The ordinary cases that the header leaves over, and kernel arguments.
// cuda_storage_sharing.cc has the slow paths.

#include "stowage/cuda_backend/cuda_storage.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/cuda_backend/cuda_stream.h"
#include "stowage/cuda_backend/graph_memory.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/ledger.h"

namespace stowage {
namespace {

// 32,764 bytes of parameters, at one byte each.
constexpr size_t kMaxKernelArguments = 32764;

}  // namespace

absl::StatusOr<std::unique_ptr<CudaStorage>> CudaStorage::Create(
    int device, CUstream stream, uint64_t alignment) {
  STOWAGE_ASSIGN_OR_RETURN(auto shared, CudaDevice::Get(device));
  return Create(std::move(shared), stream, alignment);
}

absl::StatusOr<std::unique_ptr<CudaStorage>> CudaStorage::Create(
    std::shared_ptr<CudaDevice> device, CUstream stream, uint64_t alignment) {
  if (device == nullptr) {
    return MakeError(ErrorKind::kInvalidArgument, "the device is null");
  }
  const Context& context = device->context();
  STOWAGE_RETURN_IF_ERROR(CheckStreamIsIn(context, stream));
  device->captures_->ForgetEarlierStream(context.driver(), stream);
  auto wrapped = std::make_shared<CudaStream>(context, stream);
  STOWAGE_ASSIGN_OR_RETURN(
      auto ledger,
      Ledger::Open(device->pool_, wrapped, ReachOf(stream), alignment));
  return std::unique_ptr<CudaStorage>(new CudaStorage(
      std::move(device), std::move(wrapped), std::move(ledger)));
}

CudaStorage::CudaStorage(std::shared_ptr<CudaDevice> device,
                         std::shared_ptr<CudaStream> stream,
                         std::shared_ptr<Ledger> ledger)
    : ledger_(std::move(ledger)),
      careful_(stream->handle() == CU_STREAM_PER_THREAD),
      handle_(stream->handle()),
      driver_(device->context().driver()),
      device_(std::move(device)),
      stream_(std::move(stream)) {}

CudaStorage::~CudaStorage() {
  if (InForkedChild()) return;
  // A capture in progress may have used any of the buffers.
  if (const auto graph = ObserveCapture(); graph.ok() && *graph != nullptr) {
    for (const StorageId id : ledger_->LiveIds()) {
      HoldForGraph(id, **graph).IgnoreError();
    }
    (*graph)->SetLastEventOf(ledger_->arena(),
                             stream_->BareRecord().value_or(nullptr));
  }
  if (!borrowed_.empty()) FlushWithChores().IgnoreError();
  ledger_->Close();
}

uint64_t CudaStorage::alignment() const {
  return ledger_->arena()->alignment();
}

Region CudaStorage::RegionOf(const StorageResource& resource) const {
  const Context& context = device_->context();
  return {resource.pointer, resource.size,
          StorageKind::Device(context.device()), context.handle()};
}

absl::StatusOr<StorageHandle> CudaStorage::AllocAsGuest(uint64_t size) {
  StorageId id;
  if (careful_ || !ledger_->TryAlloc(size, id)) return AllocWithCare(size);
  return StorageHandle{id, 0, size};
}

absl::StatusOr<StorageResource> CudaStorage::GetAsGuest(StorageId id,
                                                        uint64_t offset,
                                                        uint64_t size) {
  const StorageHandle handle{id, offset, size};
  StorageResource resource;
  if (careful_ || !ledger_->TryGet(handle, resource))
    return GetWithCare(handle);
  ring_.Bind(resource);
  return resource;
}

absl::Status CudaStorage::DeallocAsGuest(StorageId id) {
  return ledger_->TryDealloc(id, [this] { return MayBeCapturing(); })
             ? absl::OkStatus()
             : DeallocWithCare(id);
}

absl::Status CudaStorage::FlushAsGuest() {
  return flush_has_chores_ ? FlushWithChores() : ledger_->Flush();
}

bool CudaStorage::IsOfABorrow(const Binding& binding) const {
  const auto borrow = borrowed_.find(binding.id);
  return borrow != borrowed_.end() &&
         binding.generation >= borrow->second.first;
}

absl::Status CudaStorage::UseBinding(const Binding& binding, size_t position,
                                     GraphMemory* graph) {
  const Ledger::BindingState state = ledger_->StateOf(binding);
  const char* fault = nullptr;
  if (!ring_.Made(binding)) {
    fault = "it was made by another storage";
  } else if (!state.is_current) {
    fault =
        "its slot has been handed out again, its buffer has shrunk, or the "
        "storage was compacted";
  } else if (!state.has_buffer && !IsOfABorrow(binding)) {
    fault = "a Flush has freed its buffer, or ended the borrow";
  } else if (graph != nullptr || state.is_lent || state.is_asleep ||
             !state.has_buffer) {
    return UseAgain(binding.id, graph);
  } else {
    return absl::OkStatus();
  }
  return MakeError(
      ErrorKind::kStaleBinding,
      absl::StrFormat("argument %d: the binding of buffer %#x is stale: %s",
                      position, binding.id.value, fault));
}

absl::StatusOr<void**> CudaStorage::KernelArguments(
    absl::Span<const KernelArgument> arguments) {
  if (InForkedChild()) return ForkedChildError();
  if (arguments.size() > kMaxKernelArguments) {
    return MakeError(ErrorKind::kInvalidArgument,
                     absl::StrCat(arguments.size(), " arguments are more than ",
                                  "a kernel can take"));
  }
  std::shared_ptr<GraphMemory> graph;
  if (MayBeCapturing()) {
    STOWAGE_RETURN_IF_ERROR(CheckThread());
    STOWAGE_ASSIGN_OR_RETURN(graph, ObserveCapture());
  }
  argument_pointers_.resize(arguments.size());
  argument_scalars_.resize(arguments.size());
  // Handles come first, since their slots may be ones that bindings had.
  size_t handles = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const KernelArgument::Value& value = arguments[i].value();
    if (const auto* handle = std::get_if<StorageHandle>(&value)) {
      if (++handles > kBindingRingSize) {
        return MakeError(ErrorKind::kInvalidArgument,
                         "more buffers than a kernel can take");
      }
      STOWAGE_ASSIGN_OR_RETURN(const StorageResource resource, Get(*handle));
      argument_pointers_[i] = resource.binding.slot;
    } else if (const auto* scalar =
                   std::get_if<KernelArgument::Scalar>(&value)) {
      argument_pointers_[i] = &(argument_scalars_[i] = *scalar);
    } else if (const auto* bytes =
                   std::get_if<KernelArgument::External>(&value)) {
      argument_pointers_[i] = const_cast<void*>(bytes->data);
    }
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* binding = std::get_if<Binding>(&arguments[i].value());
    if (binding == nullptr) continue;
    STOWAGE_RETURN_IF_ERROR(UseBinding(*binding, i, graph.get()));
    argument_pointers_[i] = binding->slot;
  }
  return argument_pointers_.data();
}

}  // namespace stowage
