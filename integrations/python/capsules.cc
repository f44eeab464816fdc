// DLPack capsules, in both directions and both forms.

#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

#include "dlpack/dlpack.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

struct Legacy {
  using Managed = DLManagedTensor;
  static constexpr char kName[] = "dltensor";
  static constexpr char kUsedName[] = "used_dltensor";
  static constexpr auto kAdopt = stowage_buffer_adopt_legacy;
};

struct Versioned {
  using Managed = DLManagedTensorVersioned;
  static constexpr char kName[] = "dltensor_versioned";
  static constexpr char kUsedName[] = "used_dltensor_versioned";
  static constexpr auto kAdopt = stowage_buffer_adopt;
};

// One block of Python's memory holds this, the shape and the strides.
template <typename Form>
struct Export {
  typename Form::Managed managed;
  PyObject* owner;
};

// The consumer calls this on any thread, perhaps after Python has ended.
template <typename Form>
void Delete(typename Form::Managed* managed) {
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  auto* const exported = static_cast<Export<Form>*>(managed->manager_ctx);
  Py_DECREF(exported->owner);
  PyMem_Free(exported);
  PyGILState_Release(state);
}

// A consumer renames the capsule when it takes the tensor over.
template <typename Form>
void DeleteIfUnused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Form::kName) == 0) return;
  Delete<Form>(static_cast<typename Form::Managed*>(
      PyCapsule_GetPointer(capsule, Form::kName)));
}

bool ReadNumbers(PyObject* tuple, int count, int64_t* numbers) {
  for (int i = 0; i < count; ++i) {
    PyObject* const item = PyTuple_GetItem(tuple, i);
    if (item != nullptr) numbers[i] = PyLong_AsLongLong(item);
    if (PyErr_Occurred() != nullptr) return false;
  }
  return true;
}

// None if `numbers` is null, as old producers leave row-major strides.
Reference WriteNumbers(const int64_t* numbers, int count) {
  if (numbers == nullptr && count > 0) return Reference(Py_NewRef(Py_None));
  Reference tuple(PyTuple_New(count));
  for (int i = 0; tuple != nullptr && i < count; ++i) {
    PyObject* const item = PyLong_FromLongLong(numbers[i]);
    if (item == nullptr) return nullptr;
    PyTuple_SetItem(tuple.get(), i, item);
  }
  return tuple;
}

template <typename Form>
PyObject* MakeCapsule(PyObject* /*module*/, PyObject* arguments) {
  PyObject* owner;
  PyObject* shape;
  PyObject* strides;
  unsigned long long address;  // NOLINT(google-runtime-int): Python's type.
  int device_type;
  int flags = 0;
  DLTensor tensor = {.device = {kDLCPU}};
  if (PyArg_ParseTuple(arguments, "OK(ii)(BBH)O!O!|i", &owner, &address,
                       &device_type, &tensor.device.device_id,
                       &tensor.dtype.code, &tensor.dtype.bits,
                       &tensor.dtype.lanes, &PyTuple_Type, &shape,
                       &PyTuple_Type, &strides, &flags) == 0) {
    return nullptr;
  }
  tensor.data = reinterpret_cast<void*>(address);
  tensor.device.device_type = static_cast<DLDeviceType>(device_type);
  tensor.ndim = static_cast<int>(PyTuple_Size(shape));

  std::unique_ptr<void, decltype(&PyMem_Free)> block(
      PyMem_Malloc(sizeof(Export<Form>) + 2 * sizeof(int64_t) * tensor.ndim),
      PyMem_Free);
  if (block == nullptr) return PyErr_NoMemory();
  auto* const exported = new (block.get()) Export<Form>;
  tensor.shape = reinterpret_cast<int64_t*>(exported + 1);
  tensor.strides = tensor.shape + tensor.ndim;
  if (!ReadNumbers(shape, tensor.ndim, tensor.shape) ||
      !ReadNumbers(strides, tensor.ndim, tensor.strides)) {
    return nullptr;
  }
  auto& managed = exported->managed;
  managed.dl_tensor = tensor;
  managed.deleter = Delete<Form>;
  if constexpr (std::is_same_v<Form, Versioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = flags;
  }
  PyObject* const capsule =
      PyCapsule_New(&managed, Form::kName, DeleteIfUnused<Form>);
  if (capsule == nullptr) return nullptr;
  managed.manager_ctx = block.release();
  exported->owner = Py_NewRef(owner);
  return capsule;
}

// Holds the GIL throughout, so that one capsule is never taken twice.
template <typename Form>
PyObject* Adopt(PyObject* capsule) {
  auto* const managed = static_cast<typename Form::Managed*>(
      PyCapsule_GetPointer(capsule, Form::kName));
  stowage_buffer* buffer = nullptr;
  if (Form::kAdopt(managed, &buffer) != STOWAGE_OK) {
    PyErr_SetString(PyExc_BufferError, stowage_last_error().message);
    return nullptr;
  }
  PyCapsule_SetName(capsule, Form::kUsedName);
  const DLTensor& tensor = managed->dl_tensor;
  PyObject* const result =
      Py_BuildValue("NN(iii)NN", PyLong_FromVoidPtr(buffer),
                    PyLong_FromSize_t(reinterpret_cast<uintptr_t>(tensor.data) +
                                      tensor.byte_offset),
                    tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes,
                    WriteNumbers(tensor.shape, tensor.ndim).release(),
                    WriteNumbers(tensor.strides, tensor.ndim).release());
  if (result == nullptr) stowage_buffer_destroy(buffer);
  return result;
}

PyObject* AdoptCapsule(PyObject* /*module*/, PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Versioned::kName) != 0) {
    return Adopt<Versioned>(capsule);
  }
  if (PyCapsule_IsValid(capsule, Legacy::kName) != 0) {
    return Adopt<Legacy>(capsule);
  }
  return PyErr_Format(PyExc_TypeError,
                      "expected an object with __dlpack__, or a DLPack capsule "
                      "that has not been used; got %.100R",
                      capsule);
}

}  // namespace

int AddCapsules(PyObject* module) {
  static PyMethodDef functions[] = {
      {"legacy_capsule", MakeCapsule<Legacy>, METH_VARARGS},
      {"versioned_capsule", MakeCapsule<Versioned>, METH_VARARGS},
      {"adopt_capsule", AdoptCapsule, METH_O},
      {}};
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
