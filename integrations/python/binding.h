// Makes Python functions of C++ ones, with positional arguments only.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_BINDING_H_
#define STOWAGE_INTEGRATIONS_PYTHON_BINDING_H_

#include <concepts>

#include "stowage/integrations/python/errors.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// Each Read converts one argument, or raises and returns false. The header of
// a type in this namespace may add one.
inline bool Read(PyObject* argument, PyObject*& value) {
  value = argument;
  return true;
}

template <std::integral Integer>
bool Read(PyObject* argument, Integer& value) {
  const Reference index(PyNumber_Index(argument));
  if (index == nullptr) return false;
  const __int128_t number = std::signed_integral<Integer>
                                ? __int128_t{PyLong_AsSsize_t(index.get())}
                                : __int128_t{PyLong_AsSize_t(index.get())};
  value = static_cast<Integer>(number);
  if (value == number && PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  RaiseInvalid("%S is out of range", index.get());
  return false;
}

// An object of the C interface, by its address.
template <typename Opaque>
bool Read(PyObject* argument, Opaque*& value) {
  value = static_cast<Opaque*>(PyLong_AsVoidPtr(argument));
  return value != nullptr || PyErr_Occurred() == nullptr;
}

template <typename... Parameters>
Reference Invoke(Reference (*function)(Parameters...),
                 PyObject* const* arguments, Py_ssize_t count) {
  if (count != sizeof...(Parameters)) {
    PyErr_SetString(PyExc_TypeError, "the arguments do not match _native.pyi");
    return nullptr;
  }
  const auto read_and_call = [&](Parameters... values) {
    return (Read(*arguments++, values) && ...) ? function(values...) : nullptr;
  };
  return read_and_call(Parameters{}...);
}

// `kFunction` returns a Reference.
template <auto kFunction>
PyMethodDef Bind(const char* name) {
  const auto call = [](PyObject*, PyObject* const* arguments,
                       Py_ssize_t count) {
    return Invoke(kFunction, arguments, count).release();
  };
  // Python casts it back. The step between keeps the compiler from warning.
  const auto untyped = reinterpret_cast<void (*)()>(+call);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL};
}

// The result of a function that has none.
inline Reference NoneIf(bool succeeded) {
  return Reference(succeeded ? Py_NewRef(Py_None) : nullptr);
}

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_BINDING_H_
