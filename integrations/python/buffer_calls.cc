// The C interface's calls that a program makes for each tensor.

#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/binding.h"
#include "stowage/integrations/python/module.h"
#include "stowage/integrations/python/share.h"

namespace stowage::python {
namespace {

Reference Measure(PyObject* shape, PyObject* dtype) {
  const auto layout = Layout::Dense(shape, dtype);
  if (!layout) return nullptr;
  return Reference(Py_BuildValue("OOk", layout->shape.get(),
                                 layout->dtype->name, layout->nbytes));
}

Reference Create(ShareClass subclass, stowage_pool* pool, PyObject* shape,
                 PyObject* dtype) {
  auto layout = Layout::Dense(shape, dtype);
  stowage_buffer* buffer = nullptr;
  if (!layout ||
      !CallWithoutGil(stowage_buffer_create, pool, layout->nbytes, &buffer)) {
    return nullptr;
  }
  return MakeShare(subclass, buffer, std::move(layout));
}

Reference Own(ShareClass subclass, stowage_buffer* buffer) {
  stowage_region region = {};
  stowage_buffer_region(buffer, &region);
  return MakeShare(subclass, buffer,
                   Layout::OfBytes(static_cast<int64_t>(region.size)));
}

Reference OwnLike(Share* model, stowage_buffer* buffer) {
  return MakeShare({Py_TYPE(&model->base)}, buffer, model->layout.Clone());
}

Reference Slice(Share* whole, uint64_t start, PyObject* shape,
                PyObject* dtype) {
  auto layout = Layout::Dense(shape, dtype);
  stowage_buffer* buffer = nullptr;
  if (!layout || !Succeeded(stowage_buffer_slice(whole->buffer, start,
                                                 layout->nbytes, &buffer))) {
    return nullptr;
  }
  const Dtype& type = *layout->dtype;
  Reference view =
      MakeShare({Py_TYPE(&whole->base)}, buffer, std::move(layout));
  if (view != nullptr && AsShare(view.get()).address() % type.item_size() > 0) {
    return RaiseInvalid("the offset %zu does not align a %s", start, type.text);
  }
  return view;
}

Reference Fill(Share* to, uint8_t byte) {
  return NoneIf(CallWithoutGil(stowage_buffer_fill, to->buffer, byte));
}

Reference Copy(Share* to, Share* from) {
  return NoneIf(CallWithoutGil(stowage_buffer_copy, to->buffer, from->buffer));
}

Reference Lend(Share* share, CUstream_st* stream) {
  return NoneIf(CallWithoutGil(stowage_buffer_lend, share->buffer, stream));
}

Reference BufferStream(int device) {
  CUstream_st* stream = nullptr;
  if (!CallWithoutGil(stowage_buffer_stream, device, &stream)) return nullptr;
  return Reference(PyLong_FromVoidPtr(stream));
}

// A large block is fresh from the kernel, and faulting it in 4 KiB at a time
// takes several times as long as filling it. The advice may be ignored.
Reference UnfilledBytes(Py_ssize_t size) {
  constexpr uintptr_t kHugePage = 2 << 20;
  Reference bytes(PyBytes_FromStringAndSize(nullptr, size));
  if (bytes == nullptr) return nullptr;
  const auto start = reinterpret_cast<uintptr_t>(PyBytes_AsString(bytes.get()));
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + size) / kHugePage * kHugePage;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
  return bytes;
}

Reference ReadStatistics(stowage_pool* pool, PyObject* into, PyObject* names) {
  stowage_statistics figures;
  if (!CallWithoutGil(stowage_pool_statistics, pool, &figures)) return nullptr;
  using Numbers = std::array<uint64_t, sizeof(figures) / sizeof(uint64_t)>;
  Py_ssize_t position = 0;
  for (const uint64_t number : std::bit_cast<Numbers>(figures)) {
    PyObject* const name = PyTuple_GetItem(names, position++);
    const Reference value(PyLong_FromSize_t(number));
    if (name == nullptr || value == nullptr ||
        PyObject_GenericSetAttr(into, name, value.get()) != 0) {
      return nullptr;
    }
  }
  return NoneIf(true);
}

}  // namespace

int AddBufferCalls(PyObject* module) {
  static PyMethodDef functions[] = {Bind<Measure>("measure"),
                                    Bind<Create>("create"),
                                    Bind<Own>("own"),
                                    Bind<OwnLike>("own_like"),
                                    Bind<Slice>("slice"),
                                    Bind<Fill>("fill"),
                                    Bind<Copy>("copy"),
                                    Bind<Lend>("lend"),
                                    Bind<BufferStream>("buffer_stream"),
                                    Bind<UnfilledBytes>("unfilled_bytes"),
                                    Bind<ReadStatistics>("read_statistics"),
                                    {}};
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
