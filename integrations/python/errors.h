// Raising the exceptions of stowage/_errors.py.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_ERRORS_H_
#define STOWAGE_INTEGRATIONS_PYTHON_ERRORS_H_

#include <cstddef>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// Raises InvalidArgumentError. `format` is PyUnicode_FromFormat's.
std::nullptr_t RaiseInvalid(const char* format, ...);

// Clears the exception that is set, or returns false if it is of another type.
bool Forgive(PyObject* type);

// Raises this thread's last error, unless `status` is STOWAGE_OK.
bool Succeeded(stowage_status status);

// The same for a C function that may wait, which runs without the GIL.
template <typename Function, typename... Arguments>
bool CallWithoutGil(Function* function, Arguments... arguments) {
  const auto call = [&] {
    const WithoutGil unlocked;
    return function(arguments...);
  };
  return Succeeded(call());
}

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_ERRORS_H_
