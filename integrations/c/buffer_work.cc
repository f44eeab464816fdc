// Lending, fills and copies: where a buffer meets the GPU's streams.

#include <memory>

#include "absl/functional/function_ref.h"
#include "stowage/cuda_backend/copier.h"
#include "stowage/cuda_backend/drain.h"
#include "stowage/integrations/c/boundary.h"
#include "stowage/integrations/c/buffer.h"
#include "stowage/integrations/c/buffer_sources.h"
#include "stowage/runtime/buffer/host_copy.h"

namespace stowage::c {
namespace {

// Holds a buffer's release back until the borrowers' work is done. A fence on
// the stream that a borrower named would not do: JAX computes on another, and
// CuPy may have destroyed it.
class Loan final : public Registration {
 public:
  static constexpr char kName[] = "stowage_buffer_lend";

  explicit Loan(const Context& context) : context_(context) {}
  // A device that cannot be drained has failed, and runs no more work.
  ~Loan() override { DrainContext(context_).IgnoreError(); }

 private:
  const Context& context_;
};

bool IsLent(const Buffer& buffer) {
  return buffer.FindRegistration(Loan::kName) != nullptr;
}

bool IsOnDevice(const Buffer& buffer) {
  return buffer.kind().type == StorageKind::Type::kDevice;
}

absl::StatusOr<HeldBytes> Hold(const stowage_buffer& buffer) {
  HeldBytes held{.bytes = buffer.bytes()};
  if (buffer.placed == nullptr) return held;
  if (InForkedChild()) return ForkedChildError();
  STOWAGE_ASSIGN_OR_RETURN(held.awake, buffer.placed->KeepAwake());
  // A slice holds its own bytes.
  if (buffer.follows) {
    STOWAGE_ASSIGN_OR_RETURN(held.unshrunk, buffer.placed->Hold(held.bytes));
  }
  return held;
}

absl::Status Lend(const stowage_buffer& share, CUstream stream) {
  STOWAGE_ASSIGN_OR_RETURN(const HeldBytes held, Hold(share));
  const Buffer& buffer = held.bytes;
  if (!buffer.kind().gpu_reachable()) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const auto* context,
                           Context::Get(buffer.kind().device));
  if (!IsLent(buffer)) {
    const absl::Status registered = buffer.Register(
        Loan::kName,
        [&](const Region&) -> absl::StatusOr<std::unique_ptr<Registration>> {
          return std::make_unique<Loan>(*context);
        });
    // Another thread may have been first.
    if (!IsLent(buffer)) return registered;
  }
  if (!IsOnDevice(buffer)) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(auto* own, BufferStream(buffer.kind().device));
  if (stream == own->handle()) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const auto ready, own->Record());
  if (ready->Passed()) return absl::OkStatus();
  STOWAGE_ASSIGN_OR_RETURN(const bool ordered,
                           CudaStream(*context, stream).Wait(*ready));
  // A stream that is being captured cannot wait, so the host does.
  return ordered ? absl::OkStatus() : DrainContext(*context);
}

absl::Status RunOnDeviceOf(const Buffer& buffer,
                           absl::FunctionRef<absl::Status(Copier&)> work) {
  const int device = buffer.kind().device;
  STOWAGE_ASSIGN_OR_RETURN(const auto* stream, BufferStream(device));
  STOWAGE_ASSIGN_OR_RETURN(const auto copier,
                           Copier::Create(device, stream->handle()));
  STOWAGE_RETURN_IF_ERROR(work(*copier));
  return copier->Wait();
}

absl::Status FillNow(const Buffer& to, uint8_t value) {
  if (!IsOnDevice(to)) return FillOnHost(to, value);
  return RunOnDeviceOf(to,
                       [&](Copier& copier) { return copier.Fill(to, value); });
}

}  // namespace

absl::StatusOr<HeldBytes> Settled(const stowage_buffer& buffer) {
  STOWAGE_ASSIGN_OR_RETURN(HeldBytes held, Hold(buffer));
  const Buffer& bytes = held.bytes;
  const bool is_ours = buffer.placed || bytes.As<UniqueBuffer>() != nullptr;
  if ((is_ours && !IsLent(bytes)) || !bytes.kind().gpu_reachable()) return held;
  STOWAGE_ASSIGN_OR_RETURN(const auto* context,
                           Context::Get(bytes.kind().device));
  STOWAGE_RETURN_IF_ERROR(DrainContext(*context));
  return held;
}

absl::Status CopyNow(const Buffer& to, const Buffer& from) {
  if (!IsOnDevice(to) && !IsOnDevice(from)) return CopyOnHost(to, from);
  return RunOnDeviceOf(IsOnDevice(to) ? to : from,
                       [&](Copier& copier) { return copier.Copy(to, from); });
}

}  // namespace stowage::c

using stowage::c::Guard;
using stowage::c::Settled;

stowage_status stowage_buffer_lend(const stowage_buffer* buffer,
                                   CUstream stream) {
  return Guard([&] {
    STOWAGE_REQUIRE(buffer);
    return stowage::c::Lend(*buffer, stream);
  });
}

stowage_status stowage_buffer_wait(const stowage_buffer* buffer) {
  return Guard([&] {
    STOWAGE_REQUIRE(buffer);
    return Settled(*buffer).status();
  });
}

stowage_status stowage_buffer_fill(const stowage_buffer* buffer,
                                   uint8_t value) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(buffer);
    STOWAGE_ASSIGN_OR_RETURN(const auto held, Settled(*buffer));
    return stowage::c::FillNow(held.bytes, value);
  });
}

stowage_status stowage_buffer_copy(const stowage_buffer* to,
                                   const stowage_buffer* from) {
  return Guard([&]() -> absl::Status {
    STOWAGE_REQUIRE(to);
    STOWAGE_REQUIRE(from);
    STOWAGE_ASSIGN_OR_RETURN(const auto target, Settled(*to));
    STOWAGE_ASSIGN_OR_RETURN(const auto source, Settled(*from));
    return stowage::c::CopyNow(target.bytes, source.bytes);
  });
}
