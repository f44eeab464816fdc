// What the extension's files share of Python's stable C API.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_REFERENCE_H_
#define STOWAGE_INTEGRATIONS_PYTHON_REFERENCE_H_

// One binary serves Python 3.10 and later. Py_RETURN_NONE must not be used: in
// newer headers it takes no reference.
#define Py_LIMITED_API 0x030a0000  // NOLINT(readability-identifier-naming)
#include <Python.h>
#include <structmember.h>
#include <unistd.h>

#include <memory>

namespace stowage::python {

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};

// An owned reference. Null means that an exception is set.
using Reference = std::unique_ptr<PyObject, DropReference>;

template <typename... Objects>
Reference Call(PyObject* callable, Objects*... arguments) {
  return Reference(
      PyObject_CallFunctionObjArgs(callable, arguments..., nullptr));
}

// At exit Python ends other threads as they ask for the GIL, by unwinding them,
// which aborts in a C++ destructor. So they stop here, as they do in 3.14.
template <typename Take, typename... Arguments>
auto TakeGil(Take take, Arguments... arguments) {
  try {
    return take(arguments...);
  } catch (...) {
    while (true) pause();
  }
}

// Lets other threads run for a scope. A call that may wait for the GPU needs
// this: a stream may itself be waiting to run Python code.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() { TakeGil(PyEval_RestoreThread, state_); }

  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* const state_;
};

// Sets the exception in flight aside for a scope, as a destructor must before
// it runs Python code. An exception raised meanwhile is dropped.
class ExceptionSetAside {
 public:
  ExceptionSetAside() { PyErr_Fetch(&type_, &value_, &traceback_); }
  ~ExceptionSetAside() { PyErr_Restore(type_, value_, traceback_); }

  ExceptionSetAside(const ExceptionSetAside&) = delete;
  ExceptionSetAside& operator=(const ExceptionSetAside&) = delete;

 private:
  PyObject* type_;
  PyObject* value_;
  PyObject* traceback_;
};

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_REFERENCE_H_
