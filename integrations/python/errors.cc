#include "stowage/integrations/python/errors.h"

#include <cstdarg>

#include "stowage/integrations/python/binding.h"
#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

PyObject* invalid_argument_error;
PyObject* error_for;

Reference LastError() {
  const stowage_error error = stowage_last_error();
  return Reference(PyObject_CallFunction(error_for, "iiy", error.kind,
                                         error.errno_code, error.message));
}

}  // namespace

std::nullptr_t RaiseInvalid(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyErr_FormatV(invalid_argument_error, format, arguments);
  va_end(arguments);
  return nullptr;
}

bool Forgive(PyObject* type) {
  if (PyErr_ExceptionMatches(type) == 0) return false;
  PyErr_Clear();
  return true;
}

bool Succeeded(stowage_status status) {
  if (status == STOWAGE_OK) return true;
  if (const Reference error = LastError()) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())),
                    error.get());
  }
  return false;
}

int AddErrors(PyObject* module) {
  const Reference errors(PyImport_ImportModule("stowage._errors"));
  if (errors == nullptr) return -1;
  error_for = PyObject_GetAttrString(errors.get(), "error_for");
  if (error_for == nullptr) return -1;
  invalid_argument_error =
      PyObject_GetAttrString(errors.get(), "InvalidArgumentError");
  if (invalid_argument_error == nullptr) return -1;
  static PyMethodDef functions[] = {Bind<LastError>("last_error"), {}};
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
