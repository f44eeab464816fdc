#include "stowage/runtime/buffer/foreign_tensor.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"

namespace stowage {
namespace {

// Wide enough for the product of any two of a tensor's numbers.
using Wide = __int128_t;
constexpr Wide kMost = std::numeric_limits<int64_t>::max();

absl::Status Refuse(const std::string& why) {
  return MakeError(ErrorKind::kInvalidArgument, "the DLPack tensor " + why);
}

absl::StatusOr<StorageKind> KindOfDevice(DLDevice device) {
  if (device.device_type == kDLCPU) return StorageKind::System();
  if (device.device_type == kDLCUDAHost) {
    return StorageKind::Pinned(device.device_id);
  }
  if (device.device_type == kDLCUDA) {
    return StorageKind::Device(device.device_id);
  }
  return Refuse(absl::StrCat("has device type ", device.device_type,
                             ", which is not CPU, CUDA or CUDA host"));
}

struct Deleter {
  template <typename Managed>
  void operator()(Managed* managed) const {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};

}  // namespace

template <typename Managed>
absl::StatusOr<ForeignTensor> ForeignTensor::View(Managed* managed,
                                                  uint64_t flags) {
  const DLTensor& tensor = managed->dl_tensor;
  STOWAGE_ASSIGN_OR_RETURN(const StorageKind kind, KindOfDevice(tensor.device));
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    return Refuse("has no shape");
  }
  Wide bits = Wide{tensor.dtype.bits} * tensor.dtype.lanes;
  if (bits == 0) return Refuse("has elements of 0 bits");
  if ((flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0) {
    bits = (bits + 7) / 8 * 8;
  }

  ForeignTensor view;
  view.type_ = tensor.dtype;
  view.pointer_ = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset;
  view.shape_.assign(tensor.shape, tensor.shape + tensor.ndim);
  view.strides_.resize(view.shape_.size());
  // In elements: how far the tensor reaches below and above its pointer.
  Wide below = 0;
  Wide above = 0;
  Wide packed_stride = 1;
  for (size_t i = view.shape_.size(); i-- > 0;) {
    if (view.shape_[i] < 0) return Refuse("has a negative extent");
    const Wide extent = std::max<int64_t>(view.shape_[i], 1);
    const Wide stride = tensor.strides ? tensor.strides[i] : packed_stride;
    view.strides_[i] = static_cast<int64_t>(stride);
    view.contiguous_ &= extent == 1 || stride == packed_stride;
    (stride < 0 ? below : above) +=
        (extent - 1) * (stride < 0 ? -stride : stride);
    packed_stride *= extent;
    if (packed_stride > kMost || below + above > kMost / bits) {
      return Refuse("is too large to address");
    }
  }

  Region region{view.pointer_, 0, kind};
  if (std::count(view.shape_.begin(), view.shape_.end(), 0) > 0) {
    view.contiguous_ = true;
  } else {
    const auto front = static_cast<uint64_t>((below * bits + 7) / 8);
    region.address -= front;
    region.size = front + static_cast<uint64_t>(((above + 1) * bits + 7) / 8);
    if (tensor.data == nullptr || region.address + region.size < region.size) {
      return Refuse("has elements at no valid address");
    }
  }
  view.buffer_ =
      Buffer::Own(region, std::unique_ptr<Managed, Deleter>(managed),
                  {.read_only = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0});
  return view;
}

absl::StatusOr<ForeignTensor> ForeignTensor::Adopt(
    DLManagedTensorVersioned* tensor) {
  if (tensor == nullptr) return Refuse("is null");
  if (tensor->version.major != DLPACK_MAJOR_VERSION) {
    return Refuse(absl::StrCat("has major version ", tensor->version.major,
                               ", not ", DLPACK_MAJOR_VERSION));
  }
  return View(tensor, tensor->flags);
}

absl::StatusOr<ForeignTensor> ForeignTensor::Adopt(DLManagedTensor* tensor) {
  if (tensor == nullptr) return Refuse("is null");
  return View(tensor, 0);
}

}  // namespace stowage
