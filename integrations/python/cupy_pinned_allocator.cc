// The hot path of stowage.cupy for pinned memory.

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/cupy_support.h"
#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

// Positions in the tuple that an allocator is bound to.
enum Hook { kGetDevice, kPointerType, kOnFailure, kHookCount };

constexpr uint64_t kAlignment = 256;

// A device's storage, which serves one thread at a time. Never destroyed.
struct Source {
  std::mutex mutex;
  stowage_storage* storage = nullptr;
};

// Has the attributes that CuPy asks of pinned memory. CuPy keeps it for as long
// as a copy of its own uses the memory.
struct PinnedMemory {
  PyObject base;
  // Null until the memory is allocated.
  Source* source;
  stowage_handle handle;
  uint64_t address;
};

PyTypeObject* pinned_type;

// Needs the GIL.
Source& SourceOf(int device) {
  static auto* const sources = new std::map<int, Source>;
  return (*sources)[device];
}

// False if it has set the last error. May wait for the device.
bool Take(Source& source, int device, size_t size, PinnedMemory& memory) {
  const std::lock_guard lock(source.mutex);
  CUstream_st* stream = nullptr;
  if (source.storage == nullptr &&
      (stowage_buffer_stream(device, &stream) != STOWAGE_OK ||
       stowage_pinned_storage_create(device, stream, kAlignment,
                                     &source.storage) != STOWAGE_OK)) {
    return false;
  }
  stowage_flush(source.storage);
  stowage_resource resource;
  if (stowage_alloc(source.storage, size, &memory.handle) != STOWAGE_OK ||
      stowage_get(source.storage, memory.handle, &resource) != STOWAGE_OK) {
    return false;
  }
  memory.source = &source;
  memory.address = resource.pointer;
  return true;
}

void Free(PyObject* self) {
  const auto& memory = *reinterpret_cast<PinnedMemory*>(self);
  if (Source* const source = memory.source) {
    stowage_dealloc(source->storage, memory.handle.id);
    // Its holder may be waiting for a stream that waits for the GIL. The next
    // allocation or free flushes then.
    const std::unique_lock lock(source->mutex, std::try_to_lock);
    if (lock) stowage_flush(source->storage);
  }
  PyObject_Free(self);
  Py_DECREF(pinned_type);
}

PyObject* Allocate(PyObject* hooks, PyObject* argument) {
  const auto hook = [&](Hook which) { return PyTuple_GetItem(hooks, which); };
  const Reference size(PyNumber_Index(argument));
  if (size == nullptr) return nullptr;
  const size_t bytes = PyLong_AsSize_t(size.get());
  if (PyErr_Occurred() != nullptr) return nullptr;
  const Reference device = CurrentDevice(hook(kGetDevice));
  if (device == nullptr) return nullptr;
  const auto ordinal = static_cast<int>(PyLong_AsLong(device.get()));

  const Reference owner(PyType_GenericAlloc(pinned_type, 0));
  if (owner == nullptr) return nullptr;
  auto& memory = *reinterpret_cast<PinnedMemory*>(owner.get());
  Source& source = SourceOf(ordinal);
  const auto attempt = [&] { return Take(source, ordinal, bytes, memory); };
  if (!Persist(attempt, hook(kOnFailure), size.get(), device.get())) {
    return nullptr;
  }
  const Reference offset(PyLong_FromLong(0));
  return Call(hook(kPointerType), owner.get(), offset.get()).release();
}

PyObject* MakeAllocator(PyObject* /*module*/, PyObject* hooks) {
  if (PyTuple_Size(hooks) != kHookCount) {
    PyErr_SetString(PyExc_TypeError, "the arguments do not match _native.pyi");
    return nullptr;
  }
  static PyMethodDef allocate = {"stowage_allocate_pinned", Allocate, METH_O};
  return PyCFunction_NewEx(&allocate, hooks, nullptr);
}

}  // namespace

int AddCupyPinnedAllocator(PyObject* module) {
  static PyMemberDef members[] = {
      {"ptr", T_ULONG, offsetof(PinnedMemory, address), READONLY},
      {"size", T_ULONG, offsetof(PinnedMemory, handle.size), READONLY},
      {}};
  static PyMethodDef functions[] = {
      {"cupy_pinned_allocator", MakeAllocator, METH_VARARGS}, {}};
  pinned_type = MakeType("stowage._native.PinnedMemory", sizeof(PinnedMemory),
                         Free, members);
  if (pinned_type == nullptr) return -1;
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
