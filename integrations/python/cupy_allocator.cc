// The hot paths of stowage.cupy.

#include <cstddef>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

// Positions in the tuple that an allocator is bound to.
enum Hook {
  kGetDevice,
  kGetStream,
  kOwningStreamType,
  kMemoryType,
  kPointerType,
  kOnFailure,
  kHookCount
};

// Frees its memory when CuPy lets go of it.
struct Allocation {
  PyObject base;
  void* pointer;
  int device;
  CUstream_st* handle;
  // The allocating stream, if holding it keeps `handle` good. Otherwise
  // `get_stream`, for one that is good at the time of the free.
  PyObject* stream;
  PyObject* get_stream;
};

PyTypeObject* allocation_type;
PyObject* ptr_name;
PyObject* zero;

bool ReadHandle(PyObject* stream, CUstream_st*& handle) {
  const Reference number(PyObject_GetAttr(stream, ptr_name));
  if (number == nullptr) return false;
  handle = static_cast<CUstream_st*>(PyLong_AsVoidPtr(number.get()));
  return handle != nullptr || PyErr_Occurred() == nullptr;
}

// The legacy stream if CuPy cannot tell, as when the interpreter is ending.
CUstream_st* CurrentHandle(PyObject* get_stream, int device) {
  const ExceptionSetAside set_aside;
  const Reference stream(PyObject_CallFunction(get_stream, "i", device));
  CUstream_st* handle = nullptr;
  if (stream != nullptr) ReadHandle(stream.get(), handle);
  return handle;
}

void Free(PyObject* self) {
  const auto& allocation = *reinterpret_cast<Allocation*>(self);
  if (allocation.pointer != nullptr) {
    CUstream_st* const handle =
        allocation.stream != nullptr
            ? allocation.handle
            : CurrentHandle(allocation.get_stream, allocation.device);
    // A free never waits for the device, so the GIL can stay.
    stowage_free(allocation.pointer, 0, allocation.device, handle);
  }
  Py_XDECREF(allocation.stream);
  Py_XDECREF(allocation.get_stream);
  PyObject_Free(self);
  Py_DECREF(allocation_type);
}

// One GPU leaves no doubt, which saves a call into CuPy and the CUDA runtime.
Reference CurrentDevice(PyObject* get_device) {
  static const bool one_gpu = [] {
    int count = 0;
    return stowage_device_count(&count) == STOWAGE_OK && count == 1;
  }();
  return Reference(one_gpu ? Py_NewRef(zero) : PyObject_CallNoArgs(get_device));
}

PyObject* Allocate(PyObject* hooks, PyObject* argument) {
  const auto hook = [&](Hook which) { return PyTuple_GetItem(hooks, which); };
  const Reference size(PyNumber_Index(argument));
  if (size == nullptr) return nullptr;
  const size_t bytes = PyLong_AsSize_t(size.get());
  if (PyErr_Occurred() != nullptr) return nullptr;
  const Reference device = CurrentDevice(hook(kGetDevice));
  if (device == nullptr) return nullptr;
  Reference stream = Call(hook(kGetStream), device.get());
  if (stream == nullptr) return nullptr;

  const Reference owner(PyType_GenericAlloc(allocation_type, 0));
  if (owner == nullptr) return nullptr;
  auto& allocation = *reinterpret_cast<Allocation*>(owner.get());
  allocation.device = static_cast<int>(PyLong_AsLong(device.get()));
  if (!ReadHandle(stream.get(), allocation.handle)) return nullptr;
  if (PyObject_TypeCheck(stream.get(), reinterpret_cast<PyTypeObject*>(
                                           hook(kOwningStreamType))) != 0) {
    allocation.stream = stream.release();
  } else {
    allocation.get_stream = Py_NewRef(hook(kGetStream));
  }

  for (int failures = 1; bytes != 0; ++failures) {
    {
      const WithoutGil unlocked;
      allocation.pointer =
          stowage_malloc(bytes, allocation.device, allocation.handle);
    }
    if (allocation.pointer != nullptr) break;
    const Reference retry(PyObject_CallFunction(
        hook(kOnFailure), "OOi", size.get(), device.get(), failures));
    if (retry == nullptr) return nullptr;
  }

  const Reference address(PyLong_FromVoidPtr(allocation.pointer));
  if (address == nullptr) return nullptr;
  const Reference memory = Call(hook(kMemoryType), address.get(), size.get(),
                                owner.get(), device.get());
  if (memory == nullptr) return nullptr;
  return Call(hook(kPointerType), memory.get(), zero).release();
}

// Has the attributes that CuPy asks of pinned memory. CuPy keeps it for as long
// as a copy of its own uses the memory.
struct PinnedMemory {
  PyObject base;
  stowage_buffer* buffer;
  stowage_region region;
};

PyTypeObject* pinned_type;

void FreePinned(PyObject* self) {
  stowage_buffer_destroy(reinterpret_cast<PinnedMemory*>(self)->buffer);
  PyObject_Free(self);
  Py_DECREF(pinned_type);
}

PyObject* AllocatePinned(PyObject* /*module*/, PyObject* arguments) {
  int device;
  Py_ssize_t size;
  if (PyArg_ParseTuple(arguments, "in", &device, &size) == 0) return nullptr;
  Reference owner(PyType_GenericAlloc(pinned_type, 0));
  if (owner == nullptr) return nullptr;
  auto& memory = *reinterpret_cast<PinnedMemory*>(owner.get());
  {
    const WithoutGil unlocked;
    stowage_pool* pool = nullptr;
    if (stowage_pinned_pool(device, &pool) == STOWAGE_OK &&
        stowage_buffer_create(pool, size, &memory.buffer) == STOWAGE_OK) {
      stowage_buffer_region(memory.buffer, &memory.region);
    }
  }
  return memory.buffer != nullptr ? owner.release() : Py_NewRef(Py_None);
}

PyObject* MakeAllocator(PyObject* /*module*/, PyObject* hooks) {
  if (PyTuple_Size(hooks) != kHookCount ||
      !PyType_Check(PyTuple_GetItem(hooks, kOwningStreamType))) {
    PyErr_SetString(PyExc_TypeError, "the arguments do not match _native.pyi");
    return nullptr;
  }
  static PyMethodDef allocate = {"stowage_allocate", Allocate, METH_O};
  return PyCFunction_NewEx(&allocate, hooks, nullptr);
}

// `members` may be null.
PyTypeObject* MakeType(const char* name, int size, destructor destroy,
                       PyMemberDef* members) {
  PyType_Slot slots[3] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)}};
  if (members != nullptr) slots[1] = {Py_tp_members, members};
  PyType_Spec spec = {
      .name = name,
      .basicsize = size,
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = slots};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

}  // namespace

int AddCupyAllocator(PyObject* module) {
  static PyMemberDef pinned_members[] = {
      {"ptr", T_ULONG, offsetof(PinnedMemory, region.address), READONLY},
      {"size", T_ULONG, offsetof(PinnedMemory, region.size), READONLY},
      {}};
  static PyMethodDef functions[] = {
      {"cupy_allocator", MakeAllocator, METH_VARARGS},
      {"pinned_memory", AllocatePinned, METH_VARARGS},
      {}};
  allocation_type =
      MakeType("stowage._native.Allocation", sizeof(Allocation), Free, nullptr);
  pinned_type = MakeType("stowage._native.PinnedMemory", sizeof(PinnedMemory),
                         FreePinned, pinned_members);
  ptr_name = PyUnicode_InternFromString("ptr");
  zero = PyLong_FromLong(0);
  if (PyErr_Occurred() != nullptr) return -1;
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
