// The hot path of stowage.cupy for device memory.

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/binding.h"
#include "stowage/integrations/python/cupy_support.h"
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
PyObject* device_id_name;
PyObject* zero;

bool ReadHandle(PyObject* stream, CUstream_st*& handle) {
  const Reference number(PyObject_GetAttr(stream, ptr_name));
  return number != nullptr && Read(number.get(), handle);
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

// Stream.from_external gives the owning type too, but with no device, for a
// handle that its real owner may destroy.
bool KeepsHandleGood(PyObject* stream, CUstream_st* handle, PyObject* owning) {
  if (handle == nullptr) return true;
  auto* const type = reinterpret_cast<PyTypeObject*>(owning);
  if (PyObject_TypeCheck(stream, type) == 0) return false;
  const Reference device(PyObject_GetAttr(stream, device_id_name));
  if (device != nullptr && PyLong_AsLong(device.get()) >= 0) return true;
  PyErr_Clear();
  return false;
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
  if (KeepsHandleGood(stream.get(), allocation.handle,
                      hook(kOwningStreamType))) {
    allocation.stream = stream.release();
  } else {
    allocation.get_stream = Py_NewRef(hook(kGetStream));
  }

  const auto attempt = [&] {
    allocation.pointer =
        stowage_malloc(bytes, allocation.device, allocation.handle);
    return allocation.pointer != nullptr || bytes == 0;
  };
  if (!Persist(attempt, hook(kOnFailure), size.get(), device.get())) {
    return nullptr;
  }

  const Reference address(PyLong_FromVoidPtr(allocation.pointer));
  if (address == nullptr) return nullptr;
  const Reference memory = Call(hook(kMemoryType), address.get(), size.get(),
                                owner.get(), device.get());
  if (memory == nullptr) return nullptr;
  return Call(hook(kPointerType), memory.get(), zero).release();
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

}  // namespace

int AddCupyAllocator(PyObject* module) {
  static PyMethodDef functions[] = {
      {"cupy_allocator", MakeAllocator, METH_VARARGS}, {}};
  allocation_type =
      MakeType("stowage._native.Allocation", sizeof(Allocation), Free, nullptr);
  ptr_name = PyUnicode_InternFromString("ptr");
  device_id_name = PyUnicode_InternFromString("device_id");
  zero = PyLong_FromLong(0);
  if (PyErr_Occurred() != nullptr) return -1;
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
